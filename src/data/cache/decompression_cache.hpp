#pragma once

#include <filesystem>

#include "core/file_io.hpp"
#include "data/cache/eviction.hpp"

// Compressed files do not allow random access, so each is decompressed once into the cache directory:
// $HEADRACE_CACHE, or else headrace/ in the user's cache directory.

namespace headrace {

/// Returns whether `prefix`, the first bytes of a file, is a gzip or zlib header.
bool has_compression_header(ByteSpan prefix);

/// Returns the first `max_bytes` decompressed bytes of a gzip or zlib file, or fewer if it is short or
/// corrupt.
std::string decompress_prefix(ByteSpan compressed_data, size_t max_bytes);

/// The decompressed copy of a file in the cache directory.
struct DecompressedFile {
  std::filesystem::path path;
  bool is_complete = true;  ///< False if the input is truncated. The copy then has the available data.
};

/// Decompresses `path` into the cache, unless an up-to-date copy exists, and holds the copy. Concurrent
/// threads and processes wait for the first caller. Throws InputError for a corrupt file, and Error if the
/// copy cannot be written.
DecompressedFile decompress_to_cache(const std::filesystem::path& path, const CacheHold& hold);

}  // namespace headrace
