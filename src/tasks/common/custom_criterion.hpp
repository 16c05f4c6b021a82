#pragma once

#include "tasks/task.hpp"

namespace headrace {

/// The recipe's `loss` and `metrics`, which are functions of a model's outputs and the targets. Its
/// parameters and buffers are those of the loss.
class CustomCriterion : public torch::nn::Module {
 public:
  virtual bool has_loss() const = 0;
  /// Returns this rank's share of the loss. `outputs` and `targets` cover the global batch, because a loss
  /// need not be a mean over samples.
  virtual Loss compute_loss(const Inputs& inputs, const at::Tensor& outputs, const at::Tensor& targets) = 0;

  /// Discards the batches of the previous evaluation.
  virtual void begin_evaluation() = 0;
  virtual void add_evaluation_batch(const at::Tensor& outputs, const at::Tensor& targets) = 0;
  /// Collective. Returns the task's `metrics` with the user's. If `has_loss`, "loss" is replaced.
  virtual Metrics finish_evaluation(const Metrics& metrics) = 0;
};

}  // namespace headrace
