#pragma once

#include <map>

#include "nn/custom/custom_module.hpp"
#include "train/engine/device_context.hpp"

namespace headrace {

/// Runs training steps as CUDA graphs, one for each input shape, or eagerly where a graph is not possible.
///
/// A replay skips the code of a custom module. Its steps are therefore captured only after two eager steps
/// have shown that this code launches the same kernels each time, and has no other effect.
class StepGraphs {
 public:
  /// Runs a step. `is_update` selects whether it ends with the optimizer's update.
  using StepFunction = std::function<void(const Inputs& inputs, bool is_update)>;

  /// `custom_module` may be null. `device_context` must have a graph accelerator.
  StepGraphs(StepFunction run_eager_step, DeviceContext& device_context, CustomModule* custom_module)
      : run_eager_step_(std::move(run_eager_step)),
        device_context_(device_context),
        custom_module_(custom_module) {}

  /// Collective.
  void run_step(Inputs inputs, bool is_update);
  /// Returns what the custom module does on this rank that a graph cannot replay, or an empty string.
  const std::string& get_rejection_reason() const { return rejection_reason_; }

 private:
  using GraphKey = std::vector<int64_t>;
  /// A CUDA graph with the static tensors from which it reads its batch.
  struct CapturedGraph {
    Inputs static_inputs;
    std::function<void()> replay;  ///< Empty if the graph count or memory limit prevented the capture.
    /// Keeps the tensors alive that a custom module may replace, such as those in its caches.
    std::vector<c10::Storage> persistent_storages;
  };

  bool can_capture_graph(bool has_dynamic_shapes) const;
  void capture_graph(CapturedGraph& graph, const Inputs& inputs, bool is_update);
  void run_checked_step(const GraphKey& key, const Inputs& inputs, bool is_update);
  void check_module_attributes();
  void reject_module_if_any_rank_has_reason();
  void disable_graphs();

  StepFunction run_eager_step_;
  DeviceContext& device_context_;
  CustomModule* custom_module_;
  bool is_disabled_ = false;
  std::string rejection_reason_;
  std::optional<int64_t> first_shape_hash_;
  std::map<GraphKey, int> eager_step_counts_;
  std::map<GraphKey, uint64_t> operator_hashes_;
  std::optional<uint64_t> captured_attribute_hash_;
  std::map<GraphKey, CapturedGraph> graphs_;
};

}  // namespace headrace
