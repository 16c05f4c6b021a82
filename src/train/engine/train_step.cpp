#include "train/engine/train_step.hpp"

#include "core/experimental.hpp"
#include "data/loader/loader.hpp"
#include "distributed/torch_pch.hpp"
#include "train/optim/parameter_selection.hpp"
#include "train/python_bridge.hpp"

namespace headrace {
namespace {

struct GroupParameters {
  ParamGroupSpec spec;
  TensorMap parameters;
};

/// Partitions the trainable parameters. The default group is first and the auxiliary groups are last, so that
/// the gradients to clip are contiguous. Empty groups are omitted.
std::vector<GroupParameters> partition_parameters(const Task& task) {
  std::vector<GroupParameters> groups(1);
  for (const ParamGroupSpec& spec : task.get_param_groups()) {
    const auto has_same_prefix = [&](const GroupParameters& group) {
      return !group.spec.auxiliary_lr && group.spec.state_prefix == spec.state_prefix;
    };
    TORCH_CHECK(spec.auxiliary_lr || std::ranges::none_of(groups, has_same_prefix), "the parameter group of ",
                spec.module_name, " has the state_prefix \"", spec.state_prefix,
                "\"; use a distinct, non-empty one");
    groups.push_back({spec});
  }
  std::ranges::stable_partition(groups,
                                [](const GroupParameters& group) { return !group.spec.auxiliary_lr; });
  for (const auto& [name, parameter] : task.named_parameters().pairs()) {
    if (!parameter.requires_grad()) continue;
    const auto match = std::ranges::find(groups, name.substr(0, name.find('.')),
                                         [](const GroupParameters& group) { return group.spec.module_name; });
    (match != groups.end() ? *match : groups.front()).parameters.emplace_back(name, parameter);
  }
  std::erase_if(groups, [](const GroupParameters& group) { return group.parameters.empty(); });
  return groups;
}

}  // namespace

TrainStep::TrainStep(Task& task, const EngineConfig& config, DeviceContext& device_context,
                     CustomModule* custom_module)
    : task_(task), device_context_(device_context), options_(config.update_options) {
  const std::vector<GroupParameters> groups = partition_parameters(task);
  TensorMap all_parameters;
  size_t clipped_count = 0;
  for (const auto& [spec, parameters] : groups) {
    append_with_prefix(all_parameters, "", parameters);
    if (!spec.auxiliary_lr) clipped_count += parameters.size();
  }
  for (const auto& [name, parameter] : all_parameters) parameter_names_.push_back(name);
  reducer_.emplace(get_tensors(all_parameters), device_context.gradient_collectives());
  clipped_gradients_ = reducer_->slice_gradients(0, clipped_count);

  // The fused CUDA optimizers read the learning rate as float32.
  const auto scalar_options =
      at::device(device_context.device()).dtype(device_context.device().is_cuda() ? at::kFloat : at::kDouble);
  const std::map<std::string, int> layer_depths = compute_layer_depths(task);
  size_t first_index = 0;
  for (const auto& [spec, parameters] : groups) {
    const ParameterSet parameter_set{parameters, reducer_->slice_gradients(first_index, parameters.size()),
                                     layer_depths};
    param_groups_.push_back(
        {spec.auxiliary_lr ? make_default_sgd(parameter_set) : config.optimizer.build(parameter_set),
         spec.auxiliary_lr.value_or(spec.lr_factor * config.optimizer.learning_rate),
         at::zeros({}, scalar_options), !spec.has_constant_lr, spec.state_prefix});
    first_index += parameters.size();
  }
  loss_weight_ = at::zeros({}, scalar_options.dtype(at::kDouble));
  if (device_context.compute_dtype() == at::kHalf) scaler_.emplace(device_context.device());
  if (device_context.get_graph_accelerator() != nullptr && task.supports_cuda_graph())
    graphs_.emplace(std::bind_front(&TrainStep::forward_backward, this), device_context, custom_module);
}

void TrainStep::run(const Inputs& inputs, const StepArgs& args) {
  loss_weight_.fill_(args.loss_weight);
  for (const ParamGroup& param_group : param_groups_)
    param_group.learning_rate.fill_(param_group.base_learning_rate *
                                    (param_group.is_scheduled ? args.lr_factor : args.constant_lr_factor));
  if (graphs_ && (!inputs.batch->has_variable_width || is_experimental_cuda_enabled())) {
    graphs_->run_step(inputs, args.is_update);
  } else {
    forward_backward(inputs, args.is_update);
  }
  ++summed_step_count_;
}

void TrainStep::forward_backward(const Inputs& inputs, bool is_update) {
  const Loss loss = [&] {
    const Autocast autocast(device_context_.device(), device_context_.compute_dtype());
    return task_.loss(inputs);
  }();
  accumulate_losses(loss);
  try {
    reducer_->backward(loss.objective, scaler_ ? loss_weight_ * scaler_->scale() : loss_weight_, is_update);
  } catch (const std::exception&) {
    if (is_python_worker()) get_python_bridge().rethrow_pending_exception();
    throw;
  }
  if (is_update) apply_gradients();
}

void TrainStep::accumulate_losses(const Loss& loss) {
  const at::NoGradGuard no_grad;
  if (!loss_sums_.defined()) {
    for (const auto& [name, value] : loss.terms) loss_names_.push_back(name);
    loss_sums_ = loss_weight_.new_zeros({std::ssize(loss_names_)});
  }
  loss_sums_.add_(at::stack(get_tensors(loss.terms)));
}

void TrainStep::apply_gradients() {
  std::optional<at::Tensor> found_inf;
  if (scaler_) found_inf = scaler_->unscale_and_update(reducer_->gradients());
  if (options_.clip_value) clipped_gradients_.clamp_(-*options_.clip_value, *options_.clip_value);
  if (options_.clip_norm) {
    const at::Tensor gradient_norm = at::linalg_vector_norm(clipped_gradients_, 2, {}, false, at::kDouble);
    clipped_gradients_.mul_((*options_.clip_norm / (gradient_norm + 1e-6)).clamp_max(1));
  }
  for (const ParamGroup& param_group : param_groups_)
    param_group.optimizer->step(param_group.learning_rate, found_inf);
  reducer_->gradients().zero_();
}

Metrics TrainStep::take_losses() {
  if (summed_step_count_ == 0) return {};
  device_context_.collectives().all_reduce_in_place(loss_sums_);
  const at::Tensor means = (loss_sums_ / std::exchange(summed_step_count_, 0)).cpu();
  loss_sums_.zero_();
  Metrics losses;
  for (const std::string& name : loss_names_)
    losses.emplace_back(name, means.data_ptr<double>()[losses.size()]);
  return losses;
}

std::vector<std::string> TrainStep::list_unused_parameters() const {
  std::vector<std::string> names;
  for (size_t index = 0; index < parameter_names_.size(); ++index) {
    if (!reducer_->has_received_gradient(index)) names.push_back(parameter_names_[index]);
  }
  return names;
}

TensorMap TrainStep::get_optimizer_state() const {
  TensorMap state;
  for (const ParamGroup& param_group : param_groups_)
    append_with_prefix(state, param_group.state_prefix, param_group.optimizer->state());
  return state;
}

}  // namespace headrace
