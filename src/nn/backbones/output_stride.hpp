#pragma once

#include "nn/layers/layers.hpp"

namespace headrace {

/// Limits a backbone's output stride by visiting its convolutions in order (atrous convolution). A
/// convolution that would exceed the limit gets a stride of 1, and later ones are dilated by the removed
/// stride, which preserves their receptive fields.
class OutputStrideLimiter {
 public:
  /// `stride` is the cumulative stride at the first convolution's input.
  explicit OutputStrideLimiter(int output_stride, int stride = 1)
      : output_stride_(output_stride), stride_(stride) {}

  void adjust_convolution(Conv2d& convolution) {
    const int64_t layer_stride = convolution.options().stride;
    const bool keeps_stride = stride_ * layer_stride <= output_stride_;
    convolution.set_stride_and_dilation(keeps_stride ? layer_stride : 1,
                                        convolution.options().kernel_size == 1 ? 1 : dilation_);
    (keeps_stride ? stride_ : dilation_) *= layer_stride;
  }

  /// Returns the cumulative stride after the convolutions visited so far.
  int stride() const { return stride_; }

 private:
  int output_stride_;
  int stride_;
  int dilation_ = 1;
};

}  // namespace headrace
