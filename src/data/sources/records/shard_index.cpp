#include "data/sources/records/shard_index.hpp"

#include <sys/mman.h>

#include "core/error.hpp"
#include "core/hash.hpp"
#include "core/interrupt_scope.hpp"
#include "core/parallel_for.hpp"
#include "core/system_resources.hpp"
#include "data/cache/decompression_cache.hpp"
#include "data/sources/common/error_collector.hpp"
#include "data/sources/common/file_range.hpp"

namespace headrace::records {
namespace {

namespace fs = std::filesystem;

// The number of records whose keys determine the schema. Records without objects may lack the box keys.
constexpr int64_t max_probed_record_count = 256;
// Scanning is I/O-bound, so it uses more threads than a small host has cores.
constexpr int min_thread_count = 8;
constexpr int max_thread_count = 32;
// Pages that have been scanned are released in steps of this size.
constexpr size_t release_step_bytes = size_t{4} << 20;

struct StopScan : std::exception {};

// Stores the offset and size of each record in `shard`, and calls `callback` for each.
void scan_shard(const ShardFile& shard_file, const CacheHold& hold, Shard& shard,
                const std::function<void(const RecordSpan&)>& callback) {
  const fs::path& path = shard_file.path;
  const ShardKind kind = detect_shard_kind(path);
  shard.shard_format = kind.shard_format;
  shard.path = shard_file.name;
  if (kind.shard_format == nullptr)
    fail_input("{} is neither a TFRecord file nor a tar; pass only the shards", shard.path);
  const DecompressedFile decompressed_file =
      kind.is_compressed ? decompress_to_cache(path, hold) : DecompressedFile{path};
  shard.uncompressed_path = decompressed_file.path.string();
  const MappedFile file(decompressed_file.path);
  auto* const base = const_cast<uint8_t*>(file.bytes().data());
  shard.size_bytes = file.bytes().size();
  // Kernel readahead would load the images between the headers.
  madvise(base, shard.size_bytes, MADV_RANDOM);

  Hasher hasher;
  size_t released_bytes = 0;
  try {
    kind.shard_format->scan_records(file.bytes(), [&](const RecordSpan& span) {
      callback(span);
      const size_t offset = span.bytes.data() - base;
      shard.record_offsets.push_back(offset);
      shard.record_sizes.push_back(span.bytes.size());
      if (!span.name.empty()) shard.record_names.add(span.name);
      hasher.add(span.hash);
      const size_t scanned_bytes = offset / release_step_bytes * release_step_bytes;
      if (scanned_bytes > released_bytes)
        madvise(base + released_bytes, scanned_bytes - released_bytes, MADV_DONTNEED);
      released_bytes = scanned_bytes;
    });
    if (!decompressed_file.is_complete) fail_input("the compressed file is truncated before this record");
  } catch (const InputErrors&) {
    throw;
  } catch (const InputError& error) {
    fail_input("{}: {}; download or write the file again",
               shard.get_record_name(std::ssize(shard.record_offsets)), error.what());
  }
  shard.hash = hasher.value();
}

// Collects the targets of one shard. Verifying every checksum would read every image, so it verifies only the
// records that would introduce a class. The others are verified when they are read.
class TargetCollector {
 public:
  TargetCollector(const Schema& schema, int64_t first_label, Shard& shard)
      : schema_(schema), first_label_(first_label), shard_(shard) {}

  void add_record(const RecordSpan& span) {
    const TargetFields fields = schema_.fields();
    if (!fields.has_label && !fields.has_boxes && !fields.has_text) return;
    const ShardFormat& shard_format = *shard_.shard_format;
    int64_t label = 0;
    RecordBoxes boxes;
    std::string_view text;
    uint32_t target_hash = 0;
    try {
      const Features record = shard_format.parse_record(span.bytes);
      target_hash = hash_targets(record, schema_);
      if (fields.has_label) label = parse_label(record, schema_, first_label_);
      if (fields.has_boxes) boxes = parse_boxes(record, schema_);
      if (fields.has_text && shard_format.has_valid_checksum(span.bytes)) text = parse_text(record, schema_);
      if (introduces_class(label, boxes) && !shard_format.has_valid_checksum(span.bytes)) {
        label = 0;
        boxes = {};
      }
    } catch (const InputError& error) {
      if (shard_format.has_valid_checksum(span.bytes)) {
        errors_.add(fmt::format("{}{}: {}; repair or remove it",
                                shard_.get_record_name(std::ssize(shard_.record_offsets)),
                                span.name.empty() ? "" : fmt::format(" ({})", span.name), error.what()));
      }
    }
    max_label_ = std::max(max_label_, label);
    for (const Box& box : boxes.boxes) max_label_ = std::max(max_label_, box.label);
    class_names_.insert(boxes.class_names.begin(), boxes.class_names.end());
    shard_.target_hashes.push_back(target_hash);
    if (fields.has_label) shard_.labels.push_back(label);
    if (fields.has_boxes) shard_.boxes.push_back(std::move(boxes));
    if (fields.has_text) shard_.texts.add(text);
  }

  void throw_if_errors() const { errors_.throw_if_any(); }

 private:
  bool introduces_class(int64_t label, const RecordBoxes& boxes) const {
    return label > max_label_ ||
           std::ranges::any_of(boxes.boxes, [&](const Box& box) { return box.label > max_label_; }) ||
           std::ranges::any_of(boxes.class_names,
                               [&](const std::string& name) { return !class_names_.contains(name); });
  }

  const Schema& schema_;
  int64_t first_label_;
  Shard& shard_;
  int64_t max_label_ = 0;
  std::set<std::string> class_names_;
  ErrorCollector errors_;
};

}  // namespace

ShardIndex infer_schema(int64_t shard_count, const SourceOptions& options,
                        const std::function<ShardFile(int64_t, const CacheHold&)>& get_file) {
  std::string first_shard_name;
  std::set<std::string> keys;
  std::string first_record_name;
  std::string first_error;
  const ShardFormat* shard_format = nullptr;
  int64_t probed_count = 0;
  for (int64_t index = 0; index < shard_count && probed_count < max_probed_record_count; ++index) {
    const CacheHold hold;
    const ShardFile file = get_file(index, hold);
    if (index == 0) first_shard_name = file.name;
    Shard shard;
    try {
      scan_shard(file, hold, shard, [&](const RecordSpan& span) {
        if (probed_count == 0) {
          first_record_name = shard.get_record_name(0);
          shard_format = shard.shard_format;
        }
        try {
          for (const Feature& feature : shard.shard_format->parse_record(span.bytes))
            keys.insert(feature.key);
        } catch (const InputError& error) {
          if (probed_count == 0)
            first_error =
                shard.shard_format->has_valid_checksum(span.bytes) ? error.what() : "its checksum is wrong";
        }
        if (++probed_count == max_probed_record_count) throw StopScan();
      });
    } catch (const StopScan&) {
      break;
    }
  }
  if (probed_count == 0)
    fail_input("{}{} contains no records; check the path", first_shard_name,
               shard_count > 1 ? ", like the other shards," : "");
  if (keys.empty() && !first_error.empty())
    fail_input("{}: {}; check the file", first_record_name, first_error);
  try {
    return {Schema(*shard_format, keys, options), {}, keys};
  } catch (const InputError& error) {
    fail_input("{}: {}", first_record_name, error.what());
  }
}

Shard index_shard(const ShardFile& file, const Schema& schema, int64_t first_label, const CacheHold& hold) {
  Shard shard;
  TargetCollector collector(schema, first_label, shard);
  scan_shard(file, hold, shard, [&](const RecordSpan& span) { collector.add_record(span); });
  collector.throw_if_errors();
  return shard;
}

std::string Shard::get_record_name(int64_t record_index) const {
  return record_index < record_names.size()
             ? fmt::format("{}, record {} ({})", path, record_index, record_names[record_index])
             : fmt::format("{}, record {}", path, record_index);
}

Features Shard::read_record(int64_t record_index, Buffer& buffer) const {
  const std::span data(buffer.reserve(record_sizes[record_index]), record_sizes[record_index]);
  if (read_streamed_range) {
    read_streamed_range(record_offsets[record_index], data);
  } else {
    const InputFile file(uncompressed_path.c_str());
    if (file.size() != size_bytes)
      fail_input("{} has changed from {} to {} bytes since it was opened", uncompressed_path, size_bytes,
                 file.size());
    read_file_range(file, record_offsets[record_index], data);
  }
  if (!shard_format->has_valid_checksum(data)) fail_input("its checksum is wrong");
  return shard_format->parse_record(data);
}

uint32_t hash_targets(const Features& record, const Schema& schema) {
  Hasher hasher;
  const auto add_feature = [&](FeatureRole role) {
    const Feature* feature = schema.find_feature(record, role);
    hasher.add(feature != nullptr ? feature->data : ByteSpan());
  };
  if (schema.fields().has_label) add_feature(FeatureRole::label);
  if (schema.fields().has_text) add_feature(FeatureRole::text);
  if (schema.fields().has_boxes) {
    std::ranges::for_each(
        std::array{FeatureRole::xmin, FeatureRole::ymin, FeatureRole::xmax, FeatureRole::ymax,
                   FeatureRole::box_label, FeatureRole::box_name, FeatureRole::box_crowd},
        add_feature);
  }
  return static_cast<uint32_t>(hasher.value());
}

ShardIndex index_shards(const std::vector<fs::path>& files, const SourceOptions& options) {
  ShardIndex index = infer_schema(std::ssize(files), options, [&](int64_t i, const CacheHold& /*hold*/) {
    return ShardFile{files[i], files[i]};
  });
  index.hold = std::make_shared<CacheHold>();
  index.shards.resize(files.size());
  std::vector<std::exception_ptr> failures(files.size());
  const int thread_count = std::clamp(get_usable_core_count(), min_thread_count, max_thread_count);
  parallel_for(std::ssize(files), thread_count, [&](int /*worker*/, int64_t i) {
    try {
      index.shards[i] =
          index_shard({files[i], files[i]}, index.schema, options.records.first_label, *index.hold);
      InterruptScope::poll();
    } catch (const InputError&) {
      failures[i] = std::current_exception();
    }
  });

  ErrorCollector errors;
  for (const std::exception_ptr& failure : failures) {
    if (failure) errors.try_call([&] { std::rethrow_exception(failure); });
  }
  errors.throw_if_any();
  if (std::ranges::any_of(index.shards,
                          [](const Shard& shard) { return shard.path != shard.uncompressed_path; }))
    shrink_cache();
  return index;
}

}  // namespace headrace::records
