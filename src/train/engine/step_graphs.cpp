#include "train/engine/step_graphs.hpp"

#include <bit>

#include "core/error.hpp"
#include "data/loader/loader.hpp"
#include "distributed/gradient_stream.hpp"
#include "distributed/torch_pch.hpp"
#include "train/engine/operator_trace.hpp"

namespace headrace {
namespace {

/// The number of eager steps before a capture, in which cuDNN autotunes and NCCL connects.
constexpr int warmup_step_count = 2;
/// Steps with additional shapes run eagerly.
constexpr size_t max_graph_count = 128;

/// Collective. NCCL needs all ranks to capture and replay together, so a graph is keyed by all ranks' shapes.
int64_t hash_shapes_over_ranks(Inputs& inputs, const ProcessGroup& group) {
  uint64_t hash = mix_bits(mix_bits(group.rank() + 1) + inputs.offset) + inputs.global_size;
  for (const at::Tensor* tensor : inputs.get_defined_tensors()) {
    if (tensor == &inputs.targets) continue;
    for (const int64_t extent : tensor->sizes()) hash = mix_bits(hash) + extent;
  }
  // An all-reduce returns identical bits on all ranks.
  return std::bit_cast<int64_t>(group.all_reduce({static_cast<double>(mix_bits(hash) >> 11)}).front());
}

}  // namespace

void StepGraphs::run_step(Inputs inputs, bool is_update) {
  if (is_disabled_) return run_eager_step_(inputs, is_update);
  const int64_t shape_hash = hash_shapes_over_ranks(inputs, device_context_.group());
  first_shape_hash_ = first_shape_hash_.value_or(shape_hash);
  const bool has_dynamic_shapes = inputs.batch->has_variable_width || shape_hash != first_shape_hash_;
  // A module may keep a cache for its latest shape.
  if (custom_module_ != nullptr) has_dynamic_shapes ? disable_graphs() : check_module_attributes();

  GraphKey key{is_update, shape_hash};
  if (is_disabled_ || (eager_step_counts_.size() >= max_graph_count && !eager_step_counts_.contains(key)))
    return run_eager_step_(inputs, is_update);
  if (int& eager_step_count = eager_step_counts_[key]; eager_step_count < warmup_step_count) {
    ++eager_step_count;
    return run_eager_step_(inputs, is_update);
  }
  // A new target count needs no autotuning, and an eager step would need memory in addition to the graph
  // pool.
  if (inputs.targets.defined()) key.push_back(inputs.targets.size(0));
  if (!graphs_.contains(key) && custom_module_ != nullptr) return run_checked_step(key, inputs, is_update);
  const auto [entry, is_new_graph] = graphs_.try_emplace(key);
  CapturedGraph& graph = entry->second;
  if (is_new_graph && can_capture_graph(has_dynamic_shapes)) capture_graph(graph, inputs, is_update);
  if (!graph.replay) return run_eager_step_(inputs, is_update);

  const auto batch_tensors = inputs.get_defined_tensors();
  const auto static_tensors = graph.static_inputs.get_defined_tensors();
  for (size_t index = 0; index < static_tensors.size(); ++index)
    static_tensors[index]->copy_(*batch_tensors[index]);
  graph.replay();
}

// A new shape may appear late in a run. Its eager steps then need memory in addition to the graph pool.
bool StepGraphs::can_capture_graph(bool has_dynamic_shapes) const {
  if (graphs_.size() > max_graph_count) return false;
  if (!has_dynamic_shapes) return true;
  const GpuMemory memory = device_context_.get_gpu_memory();
  const bool fits_in_memory = memory.reserved_bytes <= memory.usable_bytes / 4;
  return device_context_.group().all_reduce({fits_in_memory ? 0.0 : 1.0}).front() == 0;
}

void StepGraphs::capture_graph(CapturedGraph& graph, const Inputs& inputs, bool is_update) {
  graph.static_inputs = inputs;
  for (at::Tensor* tensor : graph.static_inputs.get_defined_tensors()) *tensor = at::empty_like(*tensor);
  graph.replay = device_context_.get_graph_accelerator()->capture_graph([&] {
    // Eager steps use one stream, so that cuDNN times its algorithms on an otherwise idle GPU.
    const GradientStream gradient_stream(device_context_.device());
    run_eager_step_(graph.static_inputs, is_update);
  });
}

// The capture directly follows the second checked step, so that the module's state is the one just checked.
void StepGraphs::run_checked_step(const GraphKey& key, const Inputs& inputs, bool is_update) {
  const uint64_t attribute_hash = custom_module_->hash_attributes();
  const uint64_t generator_hash = custom_module_->hash_generators();
  OperatorTrace trace = trace_operators([&] { run_eager_step_(inputs, is_update); });
  const auto [first_hash, is_first_check] = operator_hashes_.try_emplace(key, trace.hash);
  if (!trace.host_operator_name.empty()) {
    rejection_reason_ = "transfers data between the host and the GPU, in " + trace.host_operator_name;
  } else if (custom_module_->hash_generators() != generator_hash) {
    rejection_reason_ = "uses a global random number generator";
  } else if (custom_module_->hash_attributes() != attribute_hash) {
    rejection_reason_ = "modifies its attributes, or has one that cannot be pickled";
  } else if (trace.hash != first_hash->second) {
    rejection_reason_ = "calls different operators, or passes different numbers to them, in each step";
  }
  reject_module_if_any_rank_has_reason();
  if (is_disabled_ || is_first_check) return;

  captured_attribute_hash_ = attribute_hash;
  CapturedGraph& graph = graphs_[key];
  graph.persistent_storages = std::move(trace.persistent_storages);
  try {
    const auto upload_keys = custom_module_->get_rng().capture_step(
        device_context_.device(), [&] { capture_graph(graph, inputs, is_update); });
    graph.replay = [upload_keys, replay = std::move(graph.replay)] {
      upload_keys();
      replay();
    };
  } catch (const c10::OutOfMemoryError&) {
    throw;
  } catch (const std::exception& error) {
    fail("{} cannot be captured in a CUDA graph; set cuda.graph=false: {}", custom_module_->name(),
         error.what());
  }
}

// Evaluation may leave a cache in the module, which its next training step would have invalidated.
void StepGraphs::check_module_attributes() {
  if (custom_module_->restore_step_modes() && captured_attribute_hash_ &&
      custom_module_->hash_attributes() != captured_attribute_hash_)
    rejection_reason_ = "modifies its attributes during evaluation";
  reject_module_if_any_rank_has_reason();
}

void StepGraphs::reject_module_if_any_rank_has_reason() {
  if (device_context_.group().all_reduce({rejection_reason_.empty() ? 0.0 : 1.0}).front() > 0)
    disable_graphs();
}

void StepGraphs::disable_graphs() {
  is_disabled_ = true;
  graphs_.clear();
}

}  // namespace headrace
