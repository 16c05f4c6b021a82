#pragma once

#include <hwy/base.h>

#include <type_traits>

#include "nn/kernels/kernels.hpp"

namespace headrace {

template <class T>
using AccumulationType = std::conditional_t<std::is_same_v<T, double>, double, float>;

/// Calls `function` with a value of the C++ type that corresponds to `dtype`.
template <class Function>
void dispatch_dtype(KernelDType dtype, Function function) {
  if (dtype == KernelDType::float16) function(hwy::float16_t{});
  if (dtype == KernelDType::bfloat16) function(hwy::bfloat16_t{});
  if (dtype == KernelDType::float32) function(float{});
  if (dtype == KernelDType::float64) function(double{});
}

}  // namespace headrace
