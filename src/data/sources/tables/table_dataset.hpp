#pragma once

#include <filesystem>

#include "data/sources/source.hpp"
#include "data/sources/source_options.hpp"

// Opens tables and lists whose rows refer to image files. Every function in this file throws InputError.

namespace headrace::tables {

/// Returns whether `path` is a file. Any file that no other format recognizes is read as a table or a list.
bool probe_table_file(const std::filesystem::path& path, const SourceOptions& options);

/// Returns whether `path` is a directory with a table of its images, such as `metadata.jsonl` or `train.csv`.
bool probe_table_directory(const std::filesystem::path& path, const SourceOptions& options);

/// Opens a CSV, TSV, JSON Lines or list file, or a directory that has one.
SourcePtr open_table_dataset(const std::filesystem::path& path, const SourceOptions& options);

}  // namespace headrace::tables
