#pragma once

#include "data/sources/source.hpp"
#include "data/sources/source_options.hpp"

namespace headrace::tables {

/// Returns whether `path` is an LMDB data file, or a directory with `data.mdb`.
bool probe_lmdb(const std::filesystem::path& path, const SourceOptions& options);

/// Opens an LMDB database with the keys `num-samples`, `image-%09d` and `label-%09d`. The labels are
/// transcriptions, unless the options ask for classes or vectors. Throws InputError.
SourcePtr open_lmdb(const std::filesystem::path& path, const SourceOptions& options);

}  // namespace headrace::tables
