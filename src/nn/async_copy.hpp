#pragma once

#include "distributed/torch_pch.hpp"

namespace headrace {

/// Returns `tensor` on `device`, ready for later work on the current stream. The host does not wait for the
/// copy, and may modify `tensor` immediately. Do not call it during CUDA graph capture.
at::Tensor copy_to_device_async(const at::Tensor& tensor, at::Device device);

}  // namespace headrace
