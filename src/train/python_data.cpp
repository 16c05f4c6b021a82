#include "train/python_data.hpp"

#include "core/error.hpp"
#include "core/json.hpp"
#include "core/system_resources.hpp"
#include "data/external/collated_dataset.hpp"
#include "data/external/task_source.hpp"
#include "data/sources/text/text_direction.hpp"
#include "data/transforms/external_transform.hpp"
#include "train/python_bridge.hpp"

#include <nlohmann/json.hpp>

namespace headrace {
namespace {

constexpr int max_scan_worker_count = 16;

std::string format_dataset_request(const DataConfig& config, const SourceOptions& options) {
  std::string_view required_target;
  for (const TargetKind& kind : target_kinds) {
    if (options.required_fields.*kind.flag) required_target = kind.name;
  }
  using nlohmann::ordered_json;
  const std::optional<int64_t> ignore_index = options.masks.ignore_index;
  return dump_json({{"key", "data." + options.split},
                    {"required_target", required_target},
                    {"accepts_python_batches", config.input_spec.accepts_python_batches},
                    {"class_names", options.class_names},
                    {"mask_class_count", options.masks.class_count},
                    {"ignore_index", ignore_index ? ordered_json(*ignore_index) : ordered_json()},
                    {"worker_count", config.loader_options.thread_count},
                    {"scan_worker_count", std::min(get_usable_core_count(), max_scan_worker_count)}});
}

}  // namespace

std::vector<ConfigNode*> list_transform_code(ConfigNode& views) {
  std::vector<ConfigNode*> transforms;
  for (ConfigNode& item : views.items) {
    if (views.kind == ConfigNode::Kind::list && is_transform_code(item)) {
      transforms.push_back(&item);
    } else {
      std::ranges::copy(list_transform_code(item), std::back_inserter(transforms));
    }
  }
  return transforms;
}

void load_transform_code(const ConfigNode& recipe) {
  ConfigNode data = recipe.find("data") != nullptr ? *recipe.find("data") : ConfigNode();
  for (const char* key : {"views", "val_views"}) {
    for (const ConfigNode* transform : list_transform_code(data[key])) {
      const CodeReference code = *CodeReference::parse_node(*transform, fmt::format("data.{}", key));
      // Other names have not been checked for trust.
      if (code.is_factory() || code.name.ends_with(".pt"))
        register_transform_code(*transform, get_python_bridge().load_transform(code));
    }
  }
}

SourcePtr open_python_dataset(const CodeReference& code, const DataConfig& config,
                              const SourceOptions& options) {
  if (!options.alphabet_path.empty() || !options.listed_characters.empty())
    config.options.reject_value("alphabet",
                                "it applies only to a path; remove it, or pass it to headrace.open");
  SourcePtr source = get_python_bridge().open_dataset(code, format_dataset_request(config, options));
  if (source->get_collated_dataset() == nullptr) {
    source = make_task_source(std::move(source), options, !config.input_spec.accepts_python_batches);
  } else if (config.loader_options.on_error == OnError::skip) {
    config.options.reject_value(
        "on_error",
        fmt::format("data.{} has its own transforms, so handle corrupt samples in its __getitem__",
                    options.split));
  }
  return infer_text_direction(std::move(source), options);
}

Batch load_collated_example(const Source& source) {
  // Some collate functions need an even number of items.
  const int64_t index = source.get_dataset_index(0);
  return source.get_collated_dataset()->load_batch({{index, index}, {0, 0}});
}

void require_raw_images(const SourcePtr& source, std::string_view split, std::string_view command) {
  if (!source || source->get_collated_dataset() == nullptr) return;
  fail_input(
      "data.{} has its own transforms or collate function, but `headrace {}` needs raw images; pass the "
      "dataset without them",
      split, command);
}

}  // namespace headrace
