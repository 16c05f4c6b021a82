#include <libdeflate.h>

#include <future>
#include <numeric>
#include <set>
#include <stop_token>

#include "core/error.hpp"
#include "core/hash.hpp"
#include "core/interrupt_scope.hpp"
#include "core/system_resources.hpp"
#include "data/sources/common/class_labels.hpp"
#include "data/sources/pack/format.hpp"
#include "data/sources/pack/pack.hpp"
#include "data/sources/pixel_format.hpp"
#include "data/sources/prefetch_hint.hpp"
#include "image/codecs/decoder.hpp"
#include "image/downscaler.hpp"

namespace headrace {
namespace {

// The number of samples that a thread serializes between two writes.
constexpr int64_t samples_per_chunk = 32;

template <class T>
ByteSpan view_as_bytes(const T* values, size_t count = 1) {
  return {reinterpret_cast<const uint8_t*>(values), count * sizeof(T)};
}

// Consecutive serialized samples, with offsets relative to the first.
struct SampleChunk {
  std::vector<uint8_t> bytes;
  std::vector<pack::Record> records;
  std::vector<float> vectors;
  std::set<SampleType> sample_types;
  int64_t downscaled_count = 0;

  void append_section(pack::SampleSection section, ByteSpan data) {
    if (data.size() > UINT32_MAX - records.back().section_bytes[section])
      fail_input("this image is over the limit of {} bytes for a sample of a pack", UINT32_MAX);
    bytes.insert(bytes.end(), data.begin(), data.end());
    records.back().section_bytes[section] += data.size();
  }

  void append_section(pack::SampleSection section, const ImageView& pixels) {
    for (int y = 0; y < pixels.region.height; ++y)
      append_section(section, ByteSpan(pixels.at(0, y), pixels.get_row_bytes()));
  }
};

class ChunkBuilder {
 public:
  ChunkBuilder(const Source& source, const PackOptions& options)
      : source_(source), max_side_(options.max_side), copies_files_(options.copies_files) {}

  SampleChunk build_chunk(int64_t begin, int64_t end, const std::stop_token& stop_token) {
    const InterruptScope interrupt_scope([&] {
      if (stop_token.stop_requested()) fail("packing was canceled");
    });
    const std::shared_ptr<void> prefetch_handle = prefetch_samples(source_, [&] {
      std::vector<int64_t> indices(end - begin);
      std::iota(indices.begin(), indices.end(), begin);
      return indices;
    });
    SampleChunk chunk;
    for (int64_t index = begin; index < end; ++index) {
      Sample sample = source_.read_sample(index, buffer_);
      const std::string name = source_.get_sample_name(index);
      try {
        copies_files_ ? append_file(chunk, sample.image.file, name) : append_sample(chunk, sample, name);
      } catch (const InputError& error) {
        fail_input("{}: {}; repair or remove it", name, error.what());
      }
    }
    return chunk;
  }

 private:
  void append_sample(SampleChunk& chunk, Sample& sample, const std::string& name) {
    Size size = decoder_.open(sample.image);
    const int channel_count = decoder_.get_channel_count();
    const SampleType sample_type = decoder_.get_sample_type();
    if (channel_count != source_.get_channel_count() &&
        (channel_count != 1 || source_.get_channel_count() != 3))
      fail_input("this image has {} channels, but the dataset has {}", channel_count,
                 source_.get_channel_count());
    chunk.sample_types.insert(sample_type);

    std::vector<uint8_t> encoded_file;
    if (max_side_ > 0 && std::max(size.width, size.height) > max_side_) {
      ++chunk.downscaled_count;
      const IntensityRange range = source_.get_value_range(sample_type);
      Targets& targets = sample.targets;
      if (sample_type == SampleType::uint8 && range == IntensityRange{} && is_gray_or_rgb(channel_count)) {
        encoded_file =
            downscaler_.downscale_to_jpeg(decoder_.decode_all(), max_side_, targets.mask, targets.geometry);
      } else {
        sample.image = {.pixels = downscaler_.downscale_to_pixels(decoder_.decode_all(), range, max_side_,
                                                                  targets.mask, targets.geometry)};
      }
    } else {
      encoded_file = decoder_.transcode_for_indexing();
    }
    if (!encoded_file.empty())
      sample.image = {.file = encoded_file, .channel_limit = sample.image.channel_limit};
    sample.image.index = {};
    size = decoder_.open(sample.image);
    const std::vector<uint8_t> tile_index = decoder_.build_index();
    // Indexing reads all of an image's data. A file without an index is validated by decoding it.
    const ImageView pixels = tile_index.empty() ? decoder_.decode(Rect::from_size(size)) : ImageView{};

    const bool is_raw = sample.image.pixels.data != nullptr;
    chunk.records.push_back(
        {.offset = chunk.bytes.size(),
         .label = sample.targets.label,
         .width = size.width,
         .height = size.height,
         .raw_channel_count = static_cast<uint8_t>(is_raw ? channel_count : 0),
         .raw_sample_type = static_cast<uint8_t>(is_raw ? sample_type : SampleType::uint8),
         .channel_limit = static_cast<int16_t>(sample.image.channel_limit)});
    is_raw ? chunk.append_section(pack::image, pixels) : chunk.append_section(pack::image, sample.image.file);
    chunk.append_section(pack::index, tile_index);
    chunk.append_section(pack::mask, sample.targets.mask);
    std::vector<pack::StoredBox> boxes;
    boxes.reserve(sample.targets.geometry.boxes.size());
    for (const Box& box : sample.targets.geometry.boxes)
      boxes.push_back({box.left, box.top, box.right, box.bottom, static_cast<int32_t>(box.label),
                       box.is_difficult ? 2U : box.is_crowd});
    chunk.append_section(pack::boxes, view_as_bytes(boxes.data(), boxes.size()));
    chunk.append_section(pack::text, as_bytes(sample.targets.text));
    chunk.vectors.insert(chunk.vectors.end(), sample.targets.vector.begin(), sample.targets.vector.end());
    finish_record(chunk, name);
  }

  static void append_file(SampleChunk& chunk, ByteSpan file, const std::string& name) {
    chunk.records.push_back({.offset = chunk.bytes.size()});
    chunk.append_section(pack::image, file);
    finish_record(chunk, name);
  }

  static void finish_record(SampleChunk& chunk, const std::string& name) {
    chunk.append_section(pack::name, as_bytes(get_short_name(name)));
    chunk.append_section(pack::name, std::vector<uint8_t>(-chunk.bytes.size() % pack::sample_alignment));
    const size_t offset = chunk.records.back().offset;
    chunk.records.back().checksum = libdeflate_crc32(0, &chunk.bytes[offset], chunk.bytes.size() - offset);
  }

  // A pack must be portable, so it stores only the file name and its parent directory, not the full path.
  static std::string get_short_name(const std::filesystem::path& name) {
    return (name.parent_path().filename() / name.filename()).string();
  }

  const Source& source_;
  int max_side_;
  bool copies_files_;
  Buffer buffer_;
  Decoder decoder_;
  Downscaler downscaler_;
};

// The contents of the tables, which are collected from all chunks.
struct PackTables {
  std::vector<pack::Record> records;
  std::vector<float> vectors;
  std::set<SampleType> sample_types;
};

// Returns the image ID table, and sets `type` to its encoding.
std::string serialize_image_ids(const Source& source, pack::ImageIdType& type) {
  std::vector<int64_t> integer_ids;
  std::vector<uint64_t> end_offsets;
  std::string text;
  for (int64_t index = 0; index < source.size(); ++index) {
    if (const std::optional<ImageId> id = source.get_image_id(index)) {
      const auto* integer_id = std::get_if<int64_t>(&*id);
      if (integer_id != nullptr) integer_ids.push_back(*integer_id);
      text += integer_id != nullptr ? fmt::format("i{}", *integer_id) : "s" + std::get<std::string>(*id);
    }
    end_offsets.push_back(text.size());
  }
  if (text.empty()) return {};
  type = integer_ids.size() == end_offsets.size() ? pack::ImageIdType::integer : pack::ImageIdType::text;
  if (type == pack::ImageIdType::integer)
    return std::string(as_text(view_as_bytes(integer_ids.data(), integer_ids.size())));
  return std::string(as_text(view_as_bytes(end_offsets.data(), end_offsets.size()))) + text;
}

// The options include those that the user set, since the pack must reproduce its source's pixels without
// them.
std::string serialize_options(const Source& source, const PackTables& tables) {
  ConfigNode options = source.get_inferred_options();
  ValueRanges ranges = get_configured_ranges({.inferred_options = options});
  for (const SampleType type : tables.sample_types) {
    if (type != SampleType::uint8 || source.get_value_range(type) != IntensityRange{})
      ranges[type] = source.get_value_range(type);
  }
  if (ConfigNode value = ranges.to_config(); !value.keys.empty()) options["value_range"] = std::move(value);
  return options.keys.empty() ? "" : to_inline_yaml(options);
}

void write_tables(AtomicFile& file, const Source& source, const PackTables& tables, uint64_t fingerprint) {
  const std::vector<pack::Record>& records = tables.records;
  std::string names;
  const TargetFields fields = source.get_target_fields();
  // The labels of some sources are known only after their samples are read.
  int64_t max_label = -1;
  for (const pack::Record& record : records)
    max_label = std::max(max_label, fields.has_label ? record.label : -1);
  for (const std::string& name : source.get_class_names().empty() ? make_numeric_class_names({&max_label, 1})
                                                                  : source.get_class_names())
    names.append(name).push_back('\0');
  pack::Footer footer{file.size(),
                      records.size(),
                      names.size(),
                      fingerprint,
                      {fields.has_label, fields.has_mask, fields.has_boxes, fields.has_text},
                      static_cast<uint32_t>(source.get_channel_count())};
  const std::vector<int64_t> class_ids = source.get_class_ids();
  footer.has_class_ids = class_ids.empty() ? 0 : 1;
  footer.has_vectors = fields.has_vector ? 1 : 0;
  const std::string image_ids = serialize_image_ids(source, footer.image_id_type);
  const std::string options = serialize_options(source, tables);
  for (const ByteSpan table : {view_as_bytes(records.data(), records.size()), as_bytes(names),
                               view_as_bytes(class_ids.data(), class_ids.size()),
                               view_as_bytes(tables.vectors.data(), tables.vectors.size()),
                               as_bytes(image_ids), as_bytes(options)}) {
    if (!table.empty()) footer.checksum = libdeflate_crc32(footer.checksum, table.data(), table.size());
    file.write(table);
  }
  footer.checksum = libdeflate_crc32(footer.checksum, &footer, offsetof(pack::Footer, checksum));
  file.write(view_as_bytes(&footer));
}

// Swapped arguments must not overwrite the user's file list or image.
void check_output_path(const std::filesystem::path& path) {
  if (std::filesystem::exists(path) &&
      (std::filesystem::is_directory(path) || !as_text(MappedFile(path).bytes()).starts_with(pack::magic))) {
    fail_input("{} exists and is not a pack; choose another name", path.string());
  }
  if (!std::filesystem::is_directory(std::filesystem::absolute(path).parent_path())) {
    fail_input("the directory of {} does not exist; create it first", path.string());
  }
}

}  // namespace

PackSummary write_pack(const Source& source, const std::filesystem::path& path, const PackOptions& options) {
  if (options.max_side < 0)
    fail_input("max_side is {}; use 1 or more, or 0 to keep every size", options.max_side);
  check_output_path(path);
  AtomicFile file(path);
  pack::Header header;
  std::ranges::copy(pack::magic, header.magic_bytes.begin());
  file.write(view_as_bytes(&header));

  const int thread_count = options.thread_count > 0 ? options.thread_count : get_usable_core_count();
  std::vector<ChunkBuilder> builders;
  builders.reserve(thread_count);
  for (int i = 0; i < thread_count; ++i) builders.emplace_back(source, options);
  const int64_t chunk_count = (source.size() + samples_per_chunk - 1) / samples_per_chunk;
  std::vector<std::future<SampleChunk>> pending_chunks(thread_count);
  // This is destroyed before the futures, whose destructors wait for their threads.
  const std::shared_ptr<std::stop_source> stop_source(new std::stop_source,
                                                      [](std::stop_source* expired_source) {
                                                        expired_source->request_stop();
                                                        delete expired_source;
                                                      });
  const auto launch_chunk = [&](int64_t chunk_index) {
    if (chunk_index >= chunk_count) return;
    pending_chunks[chunk_index % thread_count] =
        std::async(std::launch::async, &ChunkBuilder::build_chunk, &builders[chunk_index % thread_count],
                   chunk_index * samples_per_chunk,
                   std::min((chunk_index + 1) * samples_per_chunk, source.size()), stop_source->get_token());
  };
  for (int chunk_index = 0; chunk_index < thread_count; ++chunk_index) launch_chunk(chunk_index);

  PackSummary summary{.sample_count = source.size()};
  PackTables tables;
  for (int64_t chunk_index = 0; chunk_index < chunk_count; ++chunk_index) {
    while (pending_chunks[chunk_index % thread_count].wait_for(InterruptScope::poll_interval) !=
           std::future_status::ready)
      InterruptScope::poll();
    const SampleChunk chunk = pending_chunks[chunk_index % thread_count].get();
    launch_chunk(chunk_index + thread_count);
    for (pack::Record record : chunk.records) {
      record.offset += file.size();
      tables.records.push_back(record);
      summary.tiled_count += record.section_bytes[pack::index] > 0 ? 1 : 0;
    }
    tables.vectors.insert(tables.vectors.end(), chunk.vectors.begin(), chunk.vectors.end());
    tables.sample_types.insert(chunk.sample_types.begin(), chunk.sample_types.end());
    summary.downscaled_count += chunk.downscaled_count;
    file.write(chunk.bytes);
    if (options.on_progress) options.on_progress(std::ssize(tables.records));
  }
  // With unchanged pixels the pack keeps the source's fingerprint, so a run may resume on it.
  const uint64_t source_fingerprint = source.compute_fingerprint();
  write_tables(file, source, tables,
               summary.downscaled_count == 0
                   ? source_fingerprint
                   : Hasher().add(source_fingerprint).add(options.max_side).value());
  summary.size_bytes = static_cast<int64_t>(file.size());
  file.commit();
  return summary;
}

}  // namespace headrace
