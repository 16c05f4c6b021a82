#include "train/engine/custom_module_loader.hpp"

#include <nlohmann/json.hpp>

#include "core/error.hpp"
#include "core/json.hpp"
#include "data/sources/source_options.hpp"
#include "distributed/torch_pch.hpp"
#include "nn/custom/custom_module.hpp"
#include "nn/custom/torchscript_runtime.hpp"
#include "train/engine/device_context.hpp"
#include "train/engine/generator_seeding.hpp"
#include "train/python_bridge.hpp"

namespace headrace {
namespace {

/// Returns the value of `headrace._hub_models.ModelContext.output`.
const char* get_hub_output_name(const EngineConfig& config) {
  if (!config.custom_model) return config.task.needs_feature_maps ? "feature_maps" : "features";
  if (config.task.prediction_type == PredictionType::boxes) return "boxes";
  if (config.task.prediction_type == PredictionType::masks) return "masks";
  fail_input(
      "model is {0}, but only the tasks detect and segment take such a model; use backbone.weights={0}",
      config.custom_model->name);
}

}  // namespace

std::optional<CodeReference> get_network_code(const EngineConfig& config, const RunInfo& run_info) {
  std::optional<CodeReference> code = config.custom_model ? config.custom_model : config.custom_backbone;
  if (!code || !code->is_hub_model()) return code;
  std::vector<std::string> class_names = run_info.dataset_info.class_names;
  // Masks need not name the classes that the task's options count.
  SourceOptions source_options;
  if (config.task.configure_sources) config.task.configure_sources(source_options);
  for (auto label = std::ssize(class_names); label < source_options.masks.class_count; ++label)
    class_names.push_back(std::to_string(label));
  auto arguments = nlohmann::ordered_json::parse(code->arguments_json);
  arguments["context"] = {{"output", get_hub_output_name(config)},
                          {"channel_count", run_info.dataset_info.channel_count},
                          {"height", run_info.view_size.height},
                          {"width", run_info.view_size.width},
                          {"class_names", class_names}};
  code->arguments_json = dump_json(arguments);
  return code;
}

std::shared_ptr<CustomModule> load_custom_module(const EngineConfig& config, const RunInfo& run_info,
                                                 DeviceContext& device_context) {
  const std::optional<CodeReference> code = get_network_code(config, run_info);
  if (!code) return nullptr;
  const bool has_line_widths = config.task.input_spec.has_line_widths;
  // A single text line may be too narrow to probe the module's output shape.
  const int width = std::max(run_info.view_size.width, has_line_widths ? 4 * run_info.view_size.height : 0);
  const auto seed_generators = [seed = run_info.seed, device = device_context.device()](uint64_t key) {
    seed_global_generators(mix_bits(seed) + key, device);
  };
  const bool use_compile = config.use_compile;
  const auto make_runtime =
      [=, contents = std::make_shared<const std::string>(code->broadcast_contents(device_context.group()))] {
        const size_t input_count = has_line_widths ? 2 : 1;
        if (!code->is_factory() && !find_pickle_fingerprint(*contents)) {
          if (use_compile)
            fail_input("compile is true, but {} is TorchScript; save the Python module instead", code->name);
          return load_torchscript_module(*contents, code->name, input_count);
        }
        if (!is_python_worker())
          fail_input("{} is TorchScript on this node, but Python code on rank 0's; use the same file",
                     code->name);
        seed_generators(0);  // A factory must create the same weights on all ranks.
        return get_python_bridge().load_module(*code, *contents, input_count);
      };
  return std::make_shared<CustomModule>(
      make_runtime, seed_generators, code->name, device_context.get_layer_context(),
      CustomModule::ExampleInput{run_info.dataset_info.channel_count, run_info.view_size.height, width,
                                 device_context.device()});
}

}  // namespace headrace
