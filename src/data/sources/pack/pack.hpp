#pragma once

#include <filesystem>
#include <functional>
#include "data/sources/source.hpp"
#include "data/sources/source_options.hpp"

namespace headrace {

struct PackOptions {
  /// Images whose longer side exceeds this many pixels are downscaled, which changes their pixels. 0 disables
  /// downscaling.
  int max_side = 0;
  int thread_count = 0;  ///< 0 selects all usable cores.
  /// Stores only each sample's encoded image, unchanged and without an index. A corrupt image is then
  /// reported when it is read.
  bool copies_files = false;
  /// A callback that receives the number of samples written so far, on the caller's thread. It may throw to
  /// cancel.
  std::function<void(int64_t)> on_progress;
};

struct PackSummary {
  int64_t sample_count = 0;
  /// The number of JPEGs with a tile index, for which a crop decodes only the tiles that it overlaps.
  int64_t tiled_count = 0;
  int64_t downscaled_count = 0;  ///< The number of images that `max_side` downscaled.
  int64_t size_bytes = 0;
};

/// Writes `source` as one file that `open_source` memory-maps. The file is created atomically. Throws
/// InputError for a corrupt sample.
PackSummary write_pack(const Source& source, const std::filesystem::path& path,
                       const PackOptions& options = {});

/// Memory-maps a pack that `write_pack` created. Throws InputError.
SourcePtr open_pack(const std::filesystem::path& path, const SourceOptions& options = {});

}  // namespace headrace
