#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "data/sources/records/shard_format.hpp"

// Finds the files of a sharded dataset. Every function in this file throws InputError for invalid input.

namespace headrace::records {

/// The separator between the entries of a shard list, as in WebDataset.
constexpr std::string_view list_separator = "::";

/// Returns whether `path` does not exist and is a glob, a brace expression or a list.
bool is_pattern(const std::filesystem::path& path);

bool has_compression_extension(std::string_view name);

/// Returns the entries of a list, or the path alone. Each is absolute or a URL.
std::vector<std::filesystem::path> split_shard_list(const std::filesystem::path& path);
/// Returns the path or list with every entry made absolute.
std::string make_absolute_list(const std::filesystem::path& path);

/// Selects the files that are the shards of one kind of dataset.
struct ShardFilter {
  bool (*is_shard)(const std::filesystem::path&);
  std::string_view description;  ///< The name of such files in messages.
};
/// Selects TFRecord and tar files.
extern const ShardFilter record_filter;

/// Returns whether `directory` contains shards rather than images.
bool is_shard_directory(const std::filesystem::path& directory, const ShardFilter& filter);

/// Returns whether `path` is a pattern, a shard, or a directory of shards rather than of images.
bool is_sharded_dataset(const std::filesystem::path& path);

/// The format and the compression of one shard file.
struct ShardKind {
  const ShardFormat* shard_format = nullptr;  ///< Null if the file is not a shard.
  bool is_compressed = false;
};
/// Detects the kind of shard from the first bytes of `file`, or from its name if those are corrupt.
ShardKind detect_shard_kind(const std::filesystem::path& file);

/// The shard files of one split.
struct ShardSet {
  std::vector<std::filesystem::path> files;  ///< Absolute paths; at least one.
  std::vector<std::string> splits;           ///< The value of `Source::get_splits`.
  std::vector<std::string> warnings;
};

/// Returns the shards that `path` specifies. If the shard names in a directory indicate several splits, it
/// returns only those of `split`.
ShardSet find_shards(const std::filesystem::path& path, const std::string& split,
                     const ShardFilter& filter = record_filter);

}  // namespace headrace::records
