#pragma once

#include "serialization/state_dict.hpp"

namespace headrace {

/// An exponential moving average (EMA) of a model's parameters and buffers.
class ModelEma {
 public:
  /// `model_tensors` holds detached views of the model's tensors. Integer tensors are skipped.
  ModelEma(const TensorMap& model_tensors, double decay) : decay_(decay) {
    for (const auto& [name, tensor] : model_tensors) {
      if (!tensor.is_floating_point()) continue;
      model_tensors_.push_back(tensor);
      ema_tensors_.emplace_back(name, tensor.clone());
    }
  }

  /// Updates the average after the zero-based optimizer step `update_index`. The decay warms up from a low
  /// value, so that the random initial weights lose their influence quickly.
  void update_average(int64_t update_index) {
    at::_foreach_lerp_(get_tensors(ema_tensors_), model_tensors_,
                       1 - std::min(decay_, (1.0 + update_index) / (10.0 + update_index)));
  }

  /// Sets the average to the model's current values.
  void reset_to_model() { at::_foreach_copy_(get_tensors(ema_tensors_), model_tensors_); }

  /// Swaps the values of the average and the model.
  void swap_with_model() {
    for (size_t index = 0; index < model_tensors_.size(); ++index) {
      const at::Tensor model_value = model_tensors_[index].clone();
      model_tensors_[index].copy_(ema_tensors_[index].second);
      ema_tensors_[index].second.copy_(model_value);
    }
  }

  const TensorMap& state_dict() const { return ema_tensors_; }

 private:
  double decay_;
  std::vector<at::Tensor> model_tensors_;
  TensorMap ema_tensors_;
};

}  // namespace headrace
