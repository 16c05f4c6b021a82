#pragma once

#include <ATen/autocast_mode.h>

#include "serialization/state_dict.hpp"

namespace headrace {

/// Runs this thread's convolutions and matrix multiplications in `dtype` during its lifetime, if `dtype` is a
/// 16-bit type.
class Autocast {
 public:
  Autocast(at::Device device, at::ScalarType dtype)
      : device_type_(device.type()), was_enabled_(at::autocast::is_autocast_enabled(device_type_)) {
    if (at::elementSize(dtype) != 2) return;
    at::autocast::set_autocast_dtype(device_type_, dtype);
    // A cached cast would be stale after an optimizer step, and cannot be captured in a CUDA graph.
    at::autocast::set_autocast_cache_enabled(false);
    at::autocast::set_autocast_enabled(device_type_, true);
  }
  Autocast(const Autocast&) = delete;
  Autocast& operator=(const Autocast&) = delete;
  ~Autocast() { at::autocast::set_autocast_enabled(device_type_, was_enabled_); }

 private:
  at::DeviceType device_type_;
  bool was_enabled_;
};

/// Implements dynamic loss scaling for float16, like torch.amp.GradScaler, without synchronizing with the
/// device.
class LossScaler {
 public:
  explicit LossScaler(at::Device device)
      : scale_(at::full({}, 65536, at::device(device).dtype(at::kFloat))),
        growth_tracker_(at::zeros({}, at::device(device).dtype(at::kInt))) {}

  const at::Tensor& scale() const { return scale_; }

  /// Divides `gradients` by the loss scale and updates the scale. Returns a scalar that is 1 if any gradient
  /// is not finite, and 0 otherwise.
  at::Tensor unscale_and_update(const at::Tensor& gradients) {
    at::Tensor found_inf = at::zeros_like(scale_);
    at::_amp_foreach_non_finite_check_and_unscale_({gradients}, found_inf, scale_.reciprocal());
    at::_amp_update_scale_(scale_, growth_tracker_, found_inf, 2.0, 0.5, 2000);
    return found_inf;
  }

  TensorMap state_dict() const { return {{"scale", scale_}, {"good_updates", growth_tracker_}}; }

 private:
  at::Tensor scale_;
  at::Tensor growth_tracker_;
};

}  // namespace headrace
