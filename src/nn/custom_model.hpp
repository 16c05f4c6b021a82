#pragma once

#include "nn/layers/layers.hpp"

namespace headrace {

/// A complete model that a user provides for a task. Each task defines its inputs and the expected outputs.
class CustomModel : public torch::nn::Module {
 public:
  virtual std::vector<at::Tensor> forward(const std::vector<at::Tensor>& inputs) const = 0;
  /// Returns whether this is a detector or segmenter from Hugging Face, which has a loss of its own.
  virtual bool has_loss() const { return false; }
  /// Collective. Returns this rank's share of that loss.
  virtual at::Tensor compute_loss(const at::Tensor& /*images*/, const at::Tensor& /*targets*/) const {
    return {};
  }
};

}  // namespace headrace
