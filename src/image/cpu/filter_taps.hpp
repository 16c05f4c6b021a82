#pragma once

#include "image/buffer.hpp"
#include "image/plan/plan.hpp"

namespace headrace::cpu {

/// The resampling filter along one axis. Zero weights pad all outputs to the same tap count, so that the
/// kernels' loops are uniform. The last output is repeated to fill a SIMD vector.
struct TapTable {
  int output_count = 0;
  int tap_count = 0;
  int begin = 0;  ///< The filter reads the inputs [begin, end).
  int end = 0;
  const int* first_inputs = nullptr;  ///< The first input of each output, relative to `begin`.
  const float* weights = nullptr;     ///< The shape is [output_count, tap_count].

  /// Returns the tables of the x and y axes, which point into `buffer`.
  static std::array<TapTable, 2> build_tables(const Resample& stage, Buffer& buffer);
};

}  // namespace headrace::cpu
