#pragma once

#include <array>
#include <cstdint>
#include <cstring>
#include <span>

namespace headrace::tiff {

/// Replaces `LaneCount` adjacent channels, starting at `first_channel`, with their running sums. The sums
/// stay in one register, which is several times faster than libtiff's loop.
template <size_t LaneCount>
void accumulate_channels(std::span<uint16_t> row, size_t first_channel, size_t channel_count) {
  std::array<uint16_t, LaneCount> sums{};
  for (size_t i = first_channel; i < row.size(); i += channel_count) {
    for (size_t lane = 0; lane < LaneCount; ++lane) sums[lane] += row[i + lane];
    std::memcpy(&row[i], sums.data(), sizeof(sums));
  }
}

/// Undoes horizontal differencing (predictor 2) in one row of interleaved samples.
inline void undo_horizontal_differencing(std::span<uint16_t> row, size_t channel_count) {
  size_t channel = 0;
  for (; channel + 8 <= channel_count; channel += 8) accumulate_channels<8>(row, channel, channel_count);
  for (; channel + 4 <= channel_count; channel += 4) accumulate_channels<4>(row, channel, channel_count);
  for (; channel < channel_count; ++channel) accumulate_channels<1>(row, channel, channel_count);
}

}  // namespace headrace::tiff
