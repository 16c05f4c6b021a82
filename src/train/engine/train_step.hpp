#pragma once

#include "distributed/gradient_reducer.hpp"
#include "train/engine/amp.hpp"
#include "train/engine/device_context.hpp"
#include "train/engine/step_graphs.hpp"
#include "train/optim/optimizer.hpp"

namespace headrace {

/// Runs one training step: the forward and backward passes, the gradient all-reduce and the optimizer step.
/// On a GPU it does not synchronize, and replays one CUDA graph per input shape.
class TrainStep {
 public:
  struct StepArgs {
    double loss_weight;         ///< The weight of this batch in its accumulation window.
    bool is_update;             ///< Whether this batch is the last of that window.
    double lr_factor;           ///< Multiplies the recipe's learning rates.
    double constant_lr_factor;  ///< `lr_factor` without the schedule.
  };

  /// `task` must be on the device of `device_context`. `custom_module` may be null.
  TrainStep(Task& task, const EngineConfig& config, DeviceContext& device_context,
            CustomModule* custom_module);

  /// Returns whether steps may be captured as CUDA graphs.
  bool supports_cuda_graph() const { return graphs_.has_value(); }
  /// Returns what the custom module does that a CUDA graph cannot replay, or an empty string.
  std::string get_graph_rejection_reason() const { return graphs_ ? graphs_->get_rejection_reason() : ""; }
  void run(const Inputs& inputs, const StepArgs& args);
  /// Collective; synchronizes with the device. Returns the mean losses since the last call.
  Metrics take_losses();

  /// Returns the names of the trainable parameters that no backward pass has reached.
  std::vector<std::string> list_unused_parameters() const;
  TensorMap get_optimizer_state() const;
  TensorMap get_scaler_state() const { return scaler_ ? scaler_->state_dict() : TensorMap(); }

 private:
  /// An optimizer with its learning rate.
  struct ParamGroup {
    std::unique_ptr<Optimizer> optimizer;
    double base_learning_rate;
    at::Tensor learning_rate;
    bool is_scheduled;
    std::string state_prefix;
  };

  void forward_backward(const Inputs& inputs, bool is_update);
  void accumulate_losses(const Loss& loss);
  void apply_gradients();

  Task& task_;
  DeviceContext& device_context_;
  UpdateOptions options_;
  std::optional<GradientReducer> reducer_;
  std::vector<std::string> parameter_names_;  ///< In the order of `reducer_`.
  at::Tensor clipped_gradients_;              ///< The gradients of all but the auxiliary parameter groups.
  std::vector<ParamGroup> param_groups_;
  std::optional<LossScaler> scaler_;
  at::Tensor loss_weight_;
  std::optional<StepGraphs> graphs_;

  std::vector<std::string> loss_names_;
  at::Tensor loss_sums_;
  int64_t summed_step_count_ = 0;
};

}  // namespace headrace
