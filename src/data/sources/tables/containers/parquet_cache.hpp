#pragma once

#include "data/sources/source.hpp"
#include "data/sources/tables/table.hpp"

namespace headrace::tables {

/// The contents of Parquet files with the same schema.
struct ParquetContents {
  Table table;  ///< The columns without embedded images. Each line number is a one-based row number.
  std::vector<std::string> image_column_names;
  std::vector<SourcePtr> image_columns;  ///< Unlabeled sources, parallel to `image_column_names`.
};

/// Reads `files` from the cache directory. If they are not there yet, pyarrow converts them first, while
/// other threads and processes wait. `path` names them in messages. Throws InputError for an invalid file,
/// and Error if pyarrow is missing or the cache cannot be written.
ParquetContents read_parquet_files(const std::filesystem::path& path,
                                   std::span<const std::filesystem::path> files);

}  // namespace headrace::tables
