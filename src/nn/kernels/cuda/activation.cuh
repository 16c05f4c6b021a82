#pragma once

// This header holds the activation functions that the batch norm kernels fuse.

#include "nn/kernels/cuda/aligned_vector.cuh"

namespace headrace {

/// Uses the hardware's approximations if the result is rounded to 16 bits anyway.
template <class Vector, class Real>
__device__ Real compute_sigmoid(Real y) {
  if constexpr (sizeof(typename Vector::Value) == 2) {
    return __fdividef(1, 1 + __expf(-y));
  } else {
    return 1 / (1 + exp(-y));
  }
}

template <class Vector, class Real>
__device__ Real apply_activation(Activation activation, Real y) {
  if (activation == Activation::silu) return y * compute_sigmoid<Vector>(y);
  if (activation == Activation::hardswish)
    return y >= 3 ? y : y <= -3 ? 0 : y * (y * Real(1.0 / 6) + Real(0.5));
  return activation == Activation::relu && y <= 0 ? 0 : y;
}

/// Returns the gradient with respect to the pre-activation `y`, given the `gradient` of the output.
template <class Vector, class Real>
__device__ Real compute_activation_gradient(Activation activation, Real gradient, Real y) {
  if (activation == Activation::silu) {
    const Real sigmoid = compute_sigmoid<Vector>(y);
    return gradient * sigmoid * fma(y, 1 - sigmoid, Real{1});
  }
  if (activation == Activation::hardswish)
    return y >= 3 ? gradient : y <= -3 ? 0 : gradient * (y * Real(1.0 / 3) + Real(0.5));
  return activation == Activation::relu && y <= 0 ? 0 : gradient;
}

/// Calls `function` with `activation` as a compile-time constant, so that a loop inside it has no branches.
template <class Function>
__device__ void dispatch_activation(Activation activation, Function function) {
  switch (activation) {
    case Activation::none:
      return function(std::integral_constant<Activation, Activation::none>{});
    case Activation::relu:
      return function(std::integral_constant<Activation, Activation::relu>{});
    case Activation::hardswish:
      return function(std::integral_constant<Activation, Activation::hardswish>{});
    case Activation::silu:
      return function(std::integral_constant<Activation, Activation::silu>{});
  }
}

}  // namespace headrace
