#pragma once

// These helpers convert tensors to the dtypes and memory formats that the kernels require.

#include <ATen/TracerMode.h>
#include <ATen/autocast_mode.h>

#include "distributed/torch_pch.hpp"
#include "nn/kernels/kernels.hpp"

namespace headrace {

/// Returns whether TorchScript's tracer is active. It records LibTorch's operators, but not the kernels.
inline bool is_tracing() { return at::tracer::impl::is_dispatch_enabled(); }

inline KernelDType get_kernel_dtype(const at::Tensor& tensor) {
  if (tensor.scalar_type() == at::kHalf) return KernelDType::float16;
  if (tensor.scalar_type() == at::kBFloat16) return KernelDType::bfloat16;
  return tensor.scalar_type() == at::kFloat ? KernelDType::float32 : KernelDType::float64;
}

/// Returns the dtype to which the current autocast mode casts `tensor` for a convolution or matrix product.
inline at::ScalarType get_compute_dtype(const at::Tensor& tensor) {
  const at::DeviceType device = tensor.device().type();
  return at::autocast::is_autocast_enabled(device) && tensor.scalar_type() != at::kDouble
             ? at::autocast::get_autocast_dtype(device)
             : tensor.scalar_type();
}

inline at::MemoryFormat get_channels_last_format(const at::Tensor& tensor) {
  return tensor.dim() == 4 ? at::MemoryFormat::ChannelsLast : at::MemoryFormat::Contiguous;
}

inline at::Tensor make_channels_last(const at::Tensor& tensor) {
  return tensor.contiguous(get_channels_last_format(tensor));
}

inline at::Tensor allocate_channels_last_like(const at::Tensor& tensor) {
  return at::empty(tensor.sizes(), tensor.options(), get_channels_last_format(tensor));
}

}  // namespace headrace
