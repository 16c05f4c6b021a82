#include "train/engine/model_replica.hpp"

#include <c10/util/ScopeExit.h>

#include "core/error.hpp"
#include "distributed/torch_pch.hpp"
#include "nn/custom/custom_module.hpp"
#include "nn/layers/inference_cache.hpp"
#include "tasks/batch_uploader.hpp"
#include "tasks/common/custom_criterion.hpp"
#include "tasks/common/custom_objective.hpp"
#include "train/checkpoint/checkpoint.hpp"
#include "train/checkpoint/hf_hub.hpp"
#include "train/checkpoint/pretrained.hpp"
#include "train/engine/amp.hpp"
#include "train/engine/custom_module_loader.hpp"
#include "train/engine/device_context.hpp"
#include "train/engine/frozen_teacher.hpp"
#include "train/engine/objective_context.hpp"
#include "train/engine/out_of_memory.hpp"
#include "train/optim/model_ema.hpp"
#include "train/optim/parameter_selection.hpp"
#include "train/python_bridge.hpp"

namespace headrace {
namespace {

/// Collective. Sets `custom_objective` if the recipe has a custom task, loss or metrics.
std::shared_ptr<Task> build_task(const EngineConfig& config, const RunInfo& run_info,
                                 DeviceContext& device_context,
                                 const std::shared_ptr<CustomModule>& custom_module,
                                 std::optional<FrozenTeacher> teacher,
                                 std::shared_ptr<CustomObjective>& custom_objective) {
  TaskContext context{.layer_context = device_context.get_layer_context(),
                      .data = run_info.dataset_info,
                      .seed = run_info.seed,
                      .teacher = std::move(teacher)};
  context.backbone = [&] {
    if (config.custom_model)
      fail_input(
          "model is set, but this task accepts only a custom backbone; set backbone to that module instead");
    return custom_module ? make_custom_backbone(custom_module)
                         : config.build_backbone(context.layer_context, run_info.dataset_info.channel_count);
  };
  if (config.custom_model) context.model = [&] { return make_custom_model(custom_module); };
  if (run_info.load_example_batch) {
    context.visit_example_batch = [&run_info, &device_context](const auto& indices, const auto& callback) {
      BatchUploader uploader(device_context.device(), device_context.compute_dtype());
      LoaderOptions options;
      uploader.configure_loader(options);
      const auto [batch, rows] = run_info.load_example_batch(indices, options);
      uploader.upload_rows(batch, rows, callback);
      uploader.synchronize();
    };
  }
  if (config.custom_task || config.custom_loss || config.custom_metrics)
    custom_objective = get_python_bridge().load_objective({config, run_info, device_context, context});
  context.criterion = std::dynamic_pointer_cast<CustomCriterion>(custom_objective);
  auto task =
      config.custom_task ? std::dynamic_pointer_cast<Task>(custom_objective) : config.task.build(context);
  freeze_matching_parameters(*task, config.frozen_patterns, custom_module.get());
  if (std::ranges::none_of(task->parameters(), &at::Tensor::requires_grad))
    fail_input("the model has no trainable parameters; set requires_grad on at least one");
  initialize_weights(*task, run_info.seed);
  task->on_weights_initialized();
  // Module::to would also convert integer buffers to floating point.
  for (const auto& tensors : {task->parameters(), task->buffers()}) {
    for (const at::Tensor& tensor : tensors) {
      const at::ScalarType dtype =
          tensor.is_floating_point() ? device_context.get_weight_dtype() : tensor.scalar_type();
      tensor.set_data(tensor.detach().to(device_context.device(), dtype));
    }
  }
  return task;
}

/// The name of the uint8 tensor that holds `CustomObjective::save_state`.
constexpr const char* objective_state_name = "task.state";

TensorMap collect_state_tensors(const ModelReplica& model) {
  TensorMap tensors;
  append_with_prefix(tensors, "model.", get_named_tensors(model.task()));
  if (model.ema() != nullptr) append_with_prefix(tensors, "ema.", model.ema()->state_dict());
  return tensors;
}

/// Loads `weights`, and returns a summary. Its library loads the weights of a model from Hugging Face.
std::string load_initial_weights(const Task& task, const std::string& weights, const EngineConfig& config,
                                 const RunInfo& run_info) {
  const std::filesystem::path path = fetch_weights(weights);
  const std::optional<CodeReference> code = get_network_code(config, run_info);
  const bool is_hub_model = code && code->is_hub_model() && parse_hub_repository(weights);
  const WeightFile file = is_hub_model ? get_python_bridge().load_hub_weights(*code, path.parent_path())
                                       : read_weight_file(resolve_weights_path(path));
  return fmt::format(
      "{}: {}", weights,
      load_pretrained_backbone(task, file,
                               is_hub_model ? std::filesystem::path(weights) : resolve_weights_path(path),
                               config.weights_prefix));
}

/// Collective. Overwrites `tensors` with rank 0's values.
void broadcast_tensors(const TensorMap& tensors, const ProcessGroup& group) {
  if (group.size() == 1) return;
  for (const auto& entry : tensors) {
    std::vector<NamedTensor> serialized_tensors = save_tensors({entry});
    const std::string bytes = group.broadcast(std::string(as_text(serialized_tensors.front().bytes)));
    serialized_tensors.front().bytes = as_bytes(bytes);
    load_tensors({entry}, serialized_tensors);
  }
}

}  // namespace

ModelReplica::ModelReplica(const EngineConfig& config, const RunInfo& run_info, const ProcessGroup& group)
    : ModelReplica(config, run_info, run_with_oom_advice(run_info, group.size(), [&] {
                     return std::make_shared<DeviceContext>(config.device_options, run_info, group);
                   })) {}

ModelReplica::ModelReplica(const EngineConfig& config, const RunInfo& run_info,
                           std::shared_ptr<DeviceContext> device_context)
    : config_(config), run_info_(run_info), device_context_(std::move(device_context)) {
  run_with_oom_advice(run_info, device_context_->group().size(), [&] {
    uploader_ = std::make_unique<BatchUploader>(device_context_->device(), device_context_->compute_dtype());
    custom_module_ = load_custom_module(config, run_info, *device_context_);
    std::optional<FrozenTeacher> teacher;
    if (config.teacher) {
      teacher = load_frozen_teacher(config, run_info, *device_context_, [&](const RunInfo& teacher_info) {
        const auto replica = std::make_shared<ModelReplica>(*config.teacher, teacher_info, device_context_);
        replica->load_pretrained_weights();
        replica->set_training(false);
        return InferenceRunner(std::bind_front(&ModelReplica::run_inference, replica));
      });
    }
    task_ = build_task(config, run_info_, *device_context_, custom_module_, std::move(teacher),
                       custom_objective_);
    if (config.update_options.ema_decay)
      ema_ = std::make_unique<ModelEma>(get_named_tensors(*task_), *config.update_options.ema_decay);
  });
}

ModelReplica::~ModelReplica() = default;

void ModelReplica::configure_loader(LoaderOptions& options) const { uploader_->configure_loader(options); }

ConfigNode ModelReplica::get_description() const {
  int64_t parameter_count = 0;
  int64_t trainable_count = 0;
  for (const at::Tensor& parameter : task_->parameters()) {
    parameter_count += parameter.numel();
    if (parameter.requires_grad()) trainable_count += parameter.numel();
  }
  ConfigNode description = device_context_->description();
  description["parameters"] = ConfigNode::make_scalar(std::to_string(parameter_count));
  description["trainable_parameters"] = ConfigNode::make_scalar(std::to_string(trainable_count));
  return description;
}

void ModelReplica::load_pretrained_weights() {
  const ProcessGroup& group = device_context_->group();
  if (const std::string weights = group.broadcast(config_.get_initial_weights()); !weights.empty()) {
    if (group.rank() == 0) weights_summary_ = load_initial_weights(*task_, weights, config_, run_info_);
    broadcast_tensors(get_named_tensors(*task_), group);
    task_->on_weights_initialized();
  }
  if (custom_objective_) custom_objective_->start_training();
  if (ema_) ema_->reset_to_model();
}

void ModelReplica::load_state_dict(const std::vector<NamedTensor>& state) {
  if (const auto objective_state = std::ranges::find(state, objective_state_name, &NamedTensor::name);
      objective_state != state.end() && custom_objective_)
    custom_objective_->load_state(std::string(as_text(objective_state->bytes)));
  load_tensors(collect_state_tensors(*this), state);
}

std::vector<NamedTensor> ModelReplica::state_dict() const {
  TensorMap tensors = collect_state_tensors(*this);
  if (const std::string state = custom_objective_ ? custom_objective_->save_state() : ""; !state.empty())
    tensors.emplace_back(objective_state_name, copy_to_tensor(as_bytes(state), at::kByte));
  return save_tensors(tensors);
}

void ModelReplica::load_for_inference(const std::vector<NamedTensor>& state) {
  load_state_dict(state);
  set_training(false);
}

void ModelReplica::set_training(bool is_training) {
  if (ema_) ema_->swap_with_model();
  task_->train(is_training);
  inference_cache_ = is_training ? nullptr : std::make_unique<InferenceCache>();
}

void ModelReplica::broadcast_buffers() {
  if (device_context_->get_layer_context().sync_batch_norm) return;
  const auto buffers = task_->named_buffers();
  TensorMap tensors = get_named_tensors(*task_);
  if (ema_) append_with_prefix(tensors, "", ema_->state_dict());
  std::erase_if(tensors, [&](const auto& entry) {
    return !buffers.contains(entry.first) || !entry.second.is_floating_point();
  });
  broadcast_tensors(tensors, device_context_->group());
}

bool ModelReplica::has_finite_weights() const {
  std::vector<at::Tensor> sums;
  for (const auto& [name, tensor] : get_named_tensors(*task_)) {
    if (tensor.is_floating_point()) sums.push_back(tensor.sum());
  }
  return at::stack(sums).isfinite().all().item<bool>();
}

std::vector<SampleWarning> ModelReplica::take_warnings() { return task_->take_warnings(); }

void ModelReplica::run_inference(const std::function<void(Task&)>& function) {
  const bool was_training = inference_cache_ == nullptr;
  if (was_training) set_training(false);
  const auto mode_guard = c10::make_scope_exit([&] {
    if (was_training) set_training(true);
  });
  const InferenceCache::Scope cache_scope(*inference_cache_);
  const at::NoGradGuard no_grad;
  const Autocast autocast(device_context_->device(), device_context_->compute_dtype());
  run_with_oom_advice(run_info_, device_context_->group().size(), [&] { function(*task_); });
}

void ModelReplica::synchronize() const { uploader_->synchronize(); }

GpuMemory ModelReplica::get_gpu_memory() const { return device_context_->get_gpu_memory(); }

double ModelReplica::get_communication_seconds() const {
  return device_context_->collectives().get_wait_seconds() +
         device_context_->gradient_collectives().get_wait_seconds();
}

}  // namespace headrace
