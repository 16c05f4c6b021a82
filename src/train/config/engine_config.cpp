#include "train/config/engine_config.hpp"

#include <fmt/format.h>

#include "core/error.hpp"
#include "core/experimental.hpp"
#include "distributed/torch_pch.hpp"
#include "tasks/task.hpp"
#include "train/engine/accelerator.hpp"
#include "train/optim/optimizer.hpp"

namespace headrace {
namespace {

UpdateOptions parse_update_options(Options& recipe) {
  constexpr ValueRange positive_range{1e-12};
  Options clipping_options = recipe.with_scope(OptionScope::remaining_steps);
  return {recipe.get<int>("accumulate", 1, "gradient accumulation: global batches per optimizer step", {1}),
          clipping_options.get_optional<double>("clip_norm", "clips the global L2 norm of the gradients",
                                                positive_range),
          clipping_options.get_optional<double>("clip_value", "clamps the magnitude of each gradient element",
                                                positive_range),
          recipe.get_optional<double>("ema", "the decay of an EMA of the weights, which evaluation then uses",
                                      {0, 1})};
}

struct PretrainedOptions {
  explicit PretrainedOptions(Options backbone)
      : path(backbone.with_scope(OptionScope::process)
                 .get_optional<std::string>("weights",
                                            "pretrained weights: a run, a .safetensors, .pth or .ckpt file, "
                                            "or timm/NAME or hf-hub:OWNER/NAME on Hugging Face")),
        prefix(backbone.get_optional<std::string>(
            "weights_prefix",
            "the prefix of the tensor names in that file, if it contains several networks")),
        frozen_patterns(backbone.get_optional<std::vector<std::string>>(
            "freeze", "the names of the modules or parameters that do not train; * and ? are wildcards")) {}

  std::optional<std::string> path;
  std::optional<std::string> prefix;
  std::optional<std::vector<std::string>> frozen_patterns;
};

CudaOptions parse_cuda_options(Options cuda) {
  return {cuda.get<bool>("graph", true, "capture and replay the training step as a CUDA graph"),
          cuda.get<bool>("tf32", true, "allow TF32 in float32 convolutions and matmuls"),
          cuda.get<bool>("autotune", true, "benchmark cuDNN's algorithms and select the fastest"),
          cuda.get<bool>("deterministic", false, "use only deterministic algorithms; disables autotune"),
          cuda.get_choice("backend", "auto", {"auto", "nccl", "gloo"},
                          "the collective backend; auto is nccl, or gloo if processes share a GPU")};
}

DeviceOptions parse_device_options(Options& recipe) {
  DeviceOptions options{
      recipe.get_choice("precision", "auto", {"auto", "bf16", "fp16", "float32", "float64"},
                        "auto is float32 on the CPU, and bf16 on a GPU, or fp16 if the GPU lacks bf16"),
      recipe.with_scope(OptionScope::process)
          .get_choice("device", "auto", {"auto", "cpu", "cuda"},
                      "auto is cuda if the NVIDIA driver is installed"),
      recipe.with_scope(OptionScope::process)
          .get_optional<std::vector<int>>("devices",
                                          "GPU indices, relative to CUDA_VISIBLE_DEVICES; default: all", {0})
          .value_or(std::vector<int>{}),
      parse_cuda_options(recipe.with_scope(OptionScope::job).get_child("cuda", "CUDA options")),
      recipe.get<bool>("sync_batch_norm", true,
                       "compute batch-norm statistics over all processes; if false, the result depends on "
                       "the number of processes")};
  return options;
}

/// Returns the GPU indices that this node's processes use, in round-robin order, or an empty list for the
/// CPU.
std::vector<int> select_gpus(const DeviceOptions& options) {
  if (options.device_type == "cpu") return {};
  if (!is_gpu_present()) {
    if (options.device_type == "auto" && options.device_indices.empty()) return {};
    fail_input(
        "{}, but this machine has no NVIDIA driver or CUDA_VISIBLE_DEVICES hides its GPUs; set device=cpu",
        options.device_type == "cuda" ? "device is cuda" : "devices is set");
  }
  std::vector<int> visible_gpus(count_gpus());
  std::iota(visible_gpus.begin(), visible_gpus.end(), 0);
  if (options.device_indices.empty()) return visible_gpus;
  if (std::ranges::max(options.device_indices) > visible_gpus.back()) {
    fail_input("devices is [{}], but {} GPU(s) are visible; use indices from 0 to {}",
               fmt::join(options.device_indices, ", "), visible_gpus.size(), visible_gpus.back());
  }
  return options.device_indices;
}

/// Returns a plan that describes only the data, which is that of the built-in `data_task` if it is set.
TaskPlan make_custom_task_plan(const ConfigNode& data_task) {
  const Options options(data_task, "data_task");
  const TaskPlan data_plan = parse_component(options, tasks(), "classify");
  options.reject_unknown_keys();
  TaskPlan plan{.default_views = data_plan.default_views,
                .watched_metric = "loss",
                .required_fields =
                    data_task.kind != ConfigNode::Kind::null ? data_plan.required_fields : TargetFields(),
                .input_spec = data_plan.input_spec,
                .configure_sources = data_plan.configure_sources,
                .make_evaluation_view = data_plan.make_evaluation_view,
                .evaluation_batch_size = data_plan.evaluation_batch_size};
  plan.input_spec.accepts_python_batches = true;
  return plan;
}

void validate_custom_code(const EngineConfig& config, const Options& recipe) {
  if (config.custom_task) {
    for (const auto& [key, code] : {std::pair{"backbone", config.custom_backbone},
                                    {"model", config.custom_model},
                                    {"loss", config.custom_loss}}) {
      if (code)
        fail_input(
            "task and {0} are both your code, but a task includes its network and its loss; move the {0} "
            "into the task",
            key);
    }
  } else if (!config.task.accepts_custom_criterion && (config.custom_loss || config.custom_metrics)) {
    fail_input(
        "{} is set, but the task {} has no single output to compare with targets; use the task classify, "
        "multilabel, regress or "
        "segment, or a headrace.Task",
        config.custom_loss ? "loss" : "metrics", recipe.get_resolved_config()["task"]["name"].text);
  }
}

template <class Spec>
void append_schemas(std::vector<ComponentSchema>& schemas, const std::string& kind,
                    const Registry<Spec>& registry) {
  for (const RegistryEntry<Spec>& entry : registry) {
    Options options = Options::make_schema_collector();
    entry.parse_options(options);
    if (kind == "backbone") static_cast<void>(PretrainedOptions(options));
    schemas.push_back({kind, entry.name, entry.help, options.get_schemas()});
  }
}

}  // namespace

EngineConfig::EngineConfig(Options& recipe) {
  const Options task_options = recipe.get_child("task", "the training task");
  custom_task = parse_component_code(recipe, "task", task_options);
  const ConfigNode data_task = recipe.get_raw(
      "data_task", "if `task` is your code, the built-in task whose targets and default views it uses");
  if (!custom_task && data_task.kind != ConfigNode::Kind::null)
    recipe.reject_value("data_task", "it applies only if task is your code; remove it");
  task = custom_task ? make_custom_task_plan(data_task) : parse_component(task_options, tasks(), "");
  parse_backbone(recipe, "backbone", "the feature extractor");
  custom_model =
      CodeReference::parse_node(recipe.get_raw("model",
                                               "a module file, package.module:factory or hf-hub:OWNER/NAME "
                                               "that replaces the task's entire network"),
                                "model");
  if (custom_model && custom_backbone)
    recipe.reject_value("model",
                        "it includes the backbone, so set only one of model and backbone to your code");
  custom_loss = CodeReference::parse_node(
      recipe.get_raw("loss",
                     "a file or package.module:factory with a function of the outputs and the targets"),
      "loss");
  custom_metrics = CodeReference::parse_node(
      recipe.get_raw("metrics", "a file or package.module:factory with a dict of validation metrics"),
      "metrics");
  validate_custom_code(*this, recipe);
  optimizer =
      parse_component(recipe.get_child("optimizer", "the optimizer"), get_optimizer_registry(), "sgd");
  lr_scheduler = parse_component(recipe.get_child("schedule", "the learning-rate schedule"),
                                 get_scheduler_registry(), "warmup_cosine");
  update_options = parse_update_options(recipe);
  device_options = parse_device_options(recipe);
  use_compile = recipe.with_scope(OptionScope::job)
                    .get<bool>("compile", false, "train a Python backbone, model or task with torch.compile");
  if (use_compile && !custom_backbone && !custom_model && !custom_task)
    recipe.reject_value("compile", "it applies only to a Python backbone, model or task; remove it");
  // Hooks may change what a task computes, and a task or loss receives Python objects that differ by batch.
  if (custom_task || custom_loss || ((custom_backbone || custom_model) && !is_experimental_cuda_enabled()))
    device_options.cuda.use_graphs = false;
  if (task.has_teacher) parse_teacher(recipe);
}

void EngineConfig::parse_backbone(Options& recipe, std::string_view key, const char* help) {
  const Options backbone = recipe.get_child(key, help);
  custom_backbone = parse_component_code(recipe, key, backbone);
  if (!custom_backbone && !custom_task)
    build_backbone = parse_component(backbone, get_backbone_registry(), task.default_backbone);
  const PretrainedOptions pretrained(backbone);
  weights = pretrained.path.value_or("");
  weights_prefix = pretrained.prefix;
  frozen_patterns = pretrained.frozen_patterns.value_or(std::vector<std::string>());
  if (custom_task && !frozen_patterns.empty())
    backbone.reject_value("freeze", "set requires_grad in your task instead");
}

void EngineConfig::parse_teacher(Options& recipe) {
  constexpr const char* help = "the frozen network of the task distill, with the keys of backbone";
  if (recipe.get_raw("teacher", help).kind == ConfigNode::Kind::null) return;
  const auto config = std::make_shared<EngineConfig>(*this);
  config->task = parse_component(Options(ConfigNode()), tasks(), "classify");
  config->parse_backbone(recipe, "teacher", help);
  config->custom_model.reset();
  config->update_options.ema_decay.reset();
  config->use_compile = false;
  if (config->weights.empty() && (!config->custom_backbone || config->custom_backbone->is_hub_model()))
    fail_input(
        "teacher.weights is not set, so the teacher would be random; set it to a run, a file, timm/NAME or "
        "hf-hub:OWNER/NAME");
  teacher = config;
}

ConfigNode EngineConfig::make_default_evaluation_view(const ConfigNode& training_views,
                                                      const EvaluationFraming& framing) const {
  return task.make_evaluation_view ? task.make_evaluation_view(training_views)
                                   : derive_evaluation_view(training_views, framing);
}

std::string EngineConfig::get_initial_weights() const {
  return weights.empty() && custom_model && custom_model->is_hub_model() ? custom_model->name : weights;
}

bool needs_feature_maps(const ConfigNode& recipe) {
  return parse_component(Options(recipe).get_child("task", ""), tasks(), "").needs_feature_maps;
}

int EngineConfig::get_gpu_count() const { return static_cast<int>(select_gpus(device_options).size()); }

Device EngineConfig::get_device(int local_rank) const {
  const std::vector<int> gpus = select_gpus(device_options);
  return gpus.empty() ? Device{} : Device{gpus[local_rank % gpus.size()]};
}

std::vector<ComponentSchema> get_component_schemas() {
  std::vector<ComponentSchema> schemas;
  append_schemas(schemas, "task", tasks());
  append_schemas(schemas, "backbone", get_backbone_registry());
  append_schemas(schemas, "optimizer", get_optimizer_registry());
  append_schemas(schemas, "schedule", get_scheduler_registry());
  return schemas;
}

}  // namespace headrace
