#include "data/sources/records/shard_discovery.hpp"

#include <algorithm>
#include <map>
#include <set>

#include "core/error.hpp"
#include "core/text/line_reader.hpp"
#include "core/text/strings.hpp"
#include "core/url.hpp"
#include "data/cache/decompression_cache.hpp"
#include "data/sources/common/directory_scan.hpp"
#include "data/sources/common/split_names.hpp"
#include "data/sources/records/glob_patterns.hpp"

namespace headrace::records {
namespace {

namespace fs = std::filesystem;
constexpr size_t npos = std::string_view::npos;

bool has_any_extension(std::string_view name, std::initializer_list<std::string_view> extensions) {
  return std::ranges::any_of(extensions, [&](auto extension) { return has_extension(name, extension); });
}

// Index and metadata files are stored next to shards, under similar names.
bool is_sidecar_file(std::string_view name) {
  return has_any_extension(name, {"idx", "index", "json", "txt", "pbtxt", "csv", "md", "yaml", "yml",
                                  "parquet", "arrow", "md5", "sha256", "crc", "tmp"}) ||
         name.find("tfevents") != npos;
}

std::string_view strip_compression_extension(std::string_view name) {
  return has_any_extension(name, {"gz", "gzip", "zz", "zlib", "z"}) ? strip_extension(name) : name;
}

// Returns N if `name` ends with a suffix such as "-00003-of-N", otherwise 0.
int64_t parse_declared_shard_count(std::string_view name) {
  const size_t marker_index = name.rfind("-of-");
  return marker_index == npos
             ? 0
             : parse_integer(name.substr(marker_index + 4, name.find('.', marker_index) - marker_index - 4))
                   .value_or(0);
}

const ShardFormat* detect_format_from_name(std::string_view name) {
  name = strip_compression_extension(name);
  if (is_sidecar_file(name) || has_image_extension(name)) return nullptr;
  if (has_any_extension(name, {"tar", "tgz"})) return &webdataset_format;
  const bool is_tfrecord =
      has_any_extension(name, {"tfrecord", "tfrecords", "tfrec", "tfr", "record", "records"}) ||
      (parse_declared_shard_count(name) > 0 && name.find('.', name.rfind("-of-")) == npos);
  return is_tfrecord ? &tfrecord_format : nullptr;
}

bool is_shard(const fs::path& file) {
  const std::string name = file.filename().string();
  if (detect_format_from_name(name) != nullptr) return true;
  std::error_code error;
  return !is_sidecar_file(name) && strip_compression_extension(name).find('.') == npos &&
         fs::is_regular_file(file, error) && detect_shard_kind(file).shard_format != nullptr;
}

// Returns "train", "val" or "test" according to the last such word in `path`, or an empty string. Other
// splits, such as "trainval" and "train_aug", keep a distinct name.
std::string detect_split(std::string_view path) {
  std::string_view split;
  for (const fs::path& component : fs::path(path)) {
    if (const std::string_view match = parse_split_words(component.native()).split; !match.empty())
      split = match;
  }
  return std::string(split);
}

void add_directory(const fs::path& directory, const std::string& split, const ShardFilter& filter,
                   ShardSet& shard_set) {
  const StringTable files = list_files_recursively(directory);
  std::map<std::string, std::vector<std::string_view>> files_by_split;
  std::set<std::string_view> uncompressed_names;
  for (int64_t i = 0; i < files.size(); ++i) {
    // A shard may be present both compressed and uncompressed.
    if (filter.is_shard(directory / files[i]) &&
        uncompressed_names.insert(strip_compression_extension(files[i])).second)
      files_by_split[detect_split(files[i])].push_back(files[i]);
  }
  if (files_by_split.empty())
    fail_input("{} contains no {} files; pass their directory, or a glob for their names", directory.string(),
               filter.description);
  // "trainval" contains the validation split, so it is the training split only if there is no other of
  // either.
  if (!files_by_split.contains("train") && !files_by_split.contains("val") &&
      files_by_split.contains("trainval"))
    files_by_split["train"] = std::move(files_by_split.extract("trainval").mapped());
  const auto selected_split =
      files_by_split.size() == 1 ? files_by_split.begin() : files_by_split.find(split);
  if (selected_split == files_by_split.end()) {
    fail_input("{} contains shards of several splits, and none is named {}; choose with a glob, such as {}",
               directory.string(), split,
               (directory / ("*" + files_by_split.rbegin()->first + "*")).string());
  }
  for (const auto& [name, shards] : files_by_split) {
    if ((name == "val" || name == "test") && files_by_split.size() > 1) shard_set.splits.push_back(name);
    if (name == selected_split->first || name == "train" || name == "val" || name == "test") continue;
    shard_set.warnings.push_back(
        fmt::format("{} shard(s), such as {}, are not named as train, val or test, and are ignored",
                    shards.size(), shards.front()));
  }
  const std::vector<std::string_view>& names = selected_split->second;
  if (const int64_t declared_count = parse_declared_shard_count(names.front());
      declared_count > std::ssize(names))
    shard_set.warnings.push_back(fmt::format("there are {} shards, but the name {} declares {}", names.size(),
                                             names.front(), declared_count));
  for (const std::string_view name : names) shard_set.files.push_back(directory / name);
}

}  // namespace

const ShardFilter record_filter{is_shard, "TFRecord or tar"};

// Archives often remain next to the images extracted from them, and a few images may be stored next to
// shards.
bool is_shard_directory(const fs::path& directory, const ShardFilter& filter) {
  constexpr int64_t max_image_count = 16;
  int64_t shard_count = 0;
  int64_t image_count = 0;
  std::error_code error;
  for (fs::recursive_directory_iterator
           entry(directory, fs::directory_options::follow_directory_symlink, error),
       end;
       !error && entry != end; entry.increment(error)) {
    const std::string name = entry->path().filename().string();
    if (is_hidden_or_system_path(name)) {
      entry.disable_recursion_pending();
    } else if (has_encoded_image_extension(name)) {
      if (entry.depth() > 0 || ++image_count > max_image_count) return false;
    } else if (shard_count <= max_image_count && filter.is_shard(entry->path())) {
      ++shard_count;
    }
  }
  return shard_count > 0 && shard_count >= image_count;
}

bool has_compression_extension(std::string_view name) {
  return strip_compression_extension(name) != name || has_extension(name, "tgz");
}

std::vector<fs::path> split_shard_list(const fs::path& path) {
  const auto make_absolute = [](const fs::path& entry) {
    return is_url(entry.native()) ? entry : fs::absolute(entry);
  };
  if (!is_pattern(path)) return {make_absolute(path)};
  const std::string_view list = path.native();
  std::vector<fs::path> entries;
  for (size_t start = 0, end = 0; end != npos; start = end + list_separator.size()) {
    end = list.find(list_separator, start);
    if (end == start || start == list.size()) fail_input("{} has an empty entry; remove it", list);
    entries.push_back(make_absolute(list.substr(start, end - start)));
  }
  return entries;
}

std::string make_absolute_list(const fs::path& path) {
  std::string list;
  for (const fs::path& entry : split_shard_list(path))
    list.append(list.empty() ? "" : list_separator).append(entry);
  return list;
}

bool is_pattern(const fs::path& path) {
  std::error_code error;
  return (path.native().find_first_of("*?[{") != npos || path.native().find(list_separator) != npos) &&
         !fs::exists(path, error);
}

ShardKind detect_shard_kind(const fs::path& file) {
  constexpr size_t prefix_bytes = 512;
  const auto detect_from_content = [](ByteSpan prefix) {
    return tfrecord_format.matches_header(prefix)     ? &tfrecord_format
           : webdataset_format.matches_header(prefix) ? &webdataset_format
                                                      : nullptr;
  };
  const MappedFile mapped_file(file);
  // The length field of a TFRecord may begin with the same bytes as a gzip header.
  ShardKind kind{detect_from_content(mapped_file.bytes())};
  kind.is_compressed = kind.shard_format == nullptr && has_compression_header(mapped_file.bytes());
  if (kind.is_compressed)
    kind.shard_format = detect_from_content(as_bytes(decompress_prefix(mapped_file.bytes(), prefix_bytes)));
  if (kind.shard_format == nullptr) kind.shard_format = detect_format_from_name(file.filename().string());
  return kind;
}

bool is_sharded_dataset(const fs::path& path) {
  if (fs::is_regular_file(path)) return detect_shard_kind(path).shard_format != nullptr;
  return is_pattern(path) || is_shard_directory(path, record_filter);
}

ShardSet find_shards(const fs::path& path, const std::string& split, const ShardFilter& filter) {
  ShardSet shard_set;
  for (const fs::path& entry : split_shard_list(path)) {
    const bool needs_expansion = !fs::exists(entry);
    for (const fs::path& matched_path : needs_expansion ? expand_pattern(entry) : std::vector{entry}) {
      if (fs::is_directory(matched_path)) {
        add_directory(matched_path, split, filter, shard_set);
      } else if (!needs_expansion || !is_sidecar_file(matched_path.filename().string()) ||
                 filter.is_shard(matched_path)) {
        shard_set.files.push_back(matched_path);
      }
    }
  }
  if (shard_set.files.empty())
    fail_input("{} matches no {} files; check the path", path.string(), filter.description);
  if (is_pattern(path)) shard_set.splits.clear();
  return shard_set;
}

}  // namespace headrace::records
