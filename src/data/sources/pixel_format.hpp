#pragma once

#include "data/sources/source.hpp"
#include "data/sources/source_options.hpp"
#include "data/sources/value_range.hpp"

namespace headrace {

/// Declares and validates the options `value_range` and `channels`. Throws InputError.
PixelOptions parse_pixel_options(Options& options);

/// The default number of image headers that decide whether a dataset has only 8-bit grayscale or RGB images.
constexpr int64_t default_probe_count = 32;

/// Returns `source` with its channel count and value ranges set. Each is taken from the first of these that
/// has it: `options.pixels`, `options.inferred_options`, the source's own inferred options, and a fixed
/// sample of its images. Corrupt images are left for the loader to report. If the first `probe_count` images
/// of that sample, which starts at index 0, are 8-bit grayscale or RGB, no other is read.
///
/// Throws InputError if the sampled images have incompatible channel counts.
SourcePtr apply_pixel_format(SourcePtr source, const SourceOptions& options,
                             int64_t probe_count = default_probe_count);

/// Returns the ranges that `options` set, or that its `inferred_options` hold. Throws InputError.
ValueRanges get_configured_ranges(const SourceOptions& options);

/// Returns the ranges that `source` applies to the sample types that occur in a fixed sample of its images.
ValueRanges find_used_ranges(const Source& source);

}  // namespace headrace
