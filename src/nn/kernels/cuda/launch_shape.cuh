#pragma once

#include <algorithm>

#include "nn/kernels/cuda/columns.cuh"

namespace headrace {

constexpr int64_t divide_up(int64_t value, int64_t divisor) { return (value + divisor - 1) / divisor; }

struct LaunchConfig {
  dim3 grid;
  dim3 block;
};

/// Returns a launch configuration that distributes the channel vectors over threadIdx.x and blockIdx.y.
inline LaunchConfig make_channel_config(int column_count, int block_size, int64_t block_count) {
  int block_width = 1;
  while (block_width < 32 && block_width < column_count) block_width *= 2;
  return {dim3(block_count, divide_up(column_count, block_width)),
          dim3(block_width, block_size / block_width)};
}

template <class Args>
LaunchConfig make_column_config(const Args& args, int vector_width, int max_block_count) {
  LaunchConfig config = make_channel_config(args.channel_count / vector_width, column_block_size, 1);
  const int64_t tile_count = divide_up(args.row_count, config.block.y * rows_in_flight);
  config.grid.x = std::max<int64_t>(1, std::min<int64_t>(tile_count, max_block_count / config.grid.y));
  return config;
}

}  // namespace headrace
