#pragma once

#include <span>

#include "image/pixels.hpp"

// Converts decoded samples outside the executors. Pointers to samples need not be aligned.

namespace headrace {

/// Reads `values.size()` consecutive samples of `type` from `samples`.
void read_samples(const uint8_t* samples, SampleType type, std::span<float> values);
/// Writes `values` as samples of `type`. They must be within an integer type's range, and are rounded for it.
void write_samples(std::span<const float> values, SampleType type, uint8_t* samples);

/// Copies the first `channel_count` channels of `image` to `output` as contiguous pixels, and returns a view
/// of them. One channel of a 3-channel image is its ITU-R BT.601 luma.
ImageView reduce_channels(const ImageView& image, int channel_count, uint8_t* output);

}  // namespace headrace
