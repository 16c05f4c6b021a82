#include "export/onnx_exporter.hpp"

#include <fmt/format.h>

#include <array>

#include "core/error.hpp"
#include "data/sources/registry.hpp"
#include "data/transforms/external_transform.hpp"
#include "distributed/torch_pch.hpp"
#include "export/pixel_metadata.hpp"
#include "export/torchscript_tracer.hpp"
#include "tasks/common/eval_transforms.hpp"
#include "train/config/config_json.hpp"
#include "train/python_subprocess.hpp"

namespace headrace {
namespace {

/// The unaligned sizes have varied remainders, so that different rounding rules produce different shapes.
constexpr std::array<Size, 4> unaligned_sizes{{{129, 191}, {223, 130}, {166, 161}, {260, 140}}};
constexpr std::array<Size, 4> aligned_sizes{{{128, 192}, {256, 128}, {192, 320}, {320, 256}}};

using nlohmann::ordered_json;

/// Returns the transforms of `view` as a list of mappings, including those that the recipe specifies by name
/// only.
ConfigNode describe_preprocessing(const ConfigNode& view) {
  ConfigNode transforms{.kind = ConfigNode::Kind::list};
  for (const auto& [name, transform] : list_named_transforms(view))
    transforms.items.emplace_back(transform.kind == ConfigNode::Kind::map ? transform
                                                                          : ConfigNode{})["name"] =
        ConfigNode::make_scalar(name);
  return transforms;
}

std::string format_metadata(const Recipe& recipe, const DatasetMetadata& dataset_metadata,
                            bool is_right_to_left, const std::optional<Thresholds>& thresholds) {
  const bool predicts_text = recipe.engine.task.prediction_type == PredictionType::text;
  ordered_json metadata{
      {"headrace_version", HEADRACE_VERSION},
      {"task", convert_to_json(*recipe.resolved.find("task"))},
      {"preprocessing", convert_to_json(describe_preprocessing(describe_evaluation_view(recipe.data)))},
      {predicts_text ? "alphabet" : "classes", dataset_metadata.class_names}};
  metadata.update(describe_pixel_format(recipe.data, dataset_metadata));
  if (predicts_text) metadata["text_direction"] = is_right_to_left ? "rtl" : "ltr";
  if (!dataset_metadata.class_ids.empty()) metadata["class_ids"] = dataset_metadata.class_ids;
  if (thresholds) {
    constexpr std::array type_names{"labels", "multiple_labels", "values", "masks", "boxes", "text"};
    metadata["end_to_end"] = {
        {"prediction", type_names.at(static_cast<size_t>(recipe.engine.task.prediction_type))},
        {"min_box_score", thresholds->min_box_score},
        {"min_probabilities", thresholds->min_probabilities},
        {"uses_nms", !recipe.engine.custom_model || !recipe.engine.custom_model->is_hub_model()}};
  }
  return dump_json(metadata);
}

/// Returns the output size of the evaluation view for an image of `size`.
Size compute_evaluation_size(const Session& session, Size size) {
  if (is_dataset_view(session.recipe().data.val_views)) return size;
  const int channel_count = session.data().metadata.channel_count;
  const std::vector<uint8_t> pixels(size.get_area() * channel_count);
  const SourcePtr source = make_array_source(
      {.images = pixels.data(), .image_count = 1, .size = size, .channel_count = channel_count});
  const auto shape = session.make_prediction_loader(source)->get_batch({}).views[0].shape;
  return {static_cast<int>(shape[2]), static_cast<int>(shape[1])};
}

}  // namespace

std::string export_onnx(Session& session, Console& console, const std::optional<Thresholds>& thresholds) {
  const DatasetMetadata& dataset_metadata = session.data().metadata;
  const Size default_size = compute_evaluation_size(session, dataset_metadata.view_size);
  Size probe_size = default_size;
  const InputSpec& input_spec = session.recipe().engine.task.input_spec;
  if (input_spec.allows_dynamic_size)
    probe_size = compute_evaluation_size(
        session, {dataset_metadata.view_size.width * 3 + 67, dataset_metadata.view_size.height + 35});
  const bool has_dynamic_width = probe_size.width != default_size.width || input_spec.has_line_widths;
  const bool has_dynamic_height = probe_size.height != default_size.height;

  const auto trace_and_convert = [&](const std::array<Size, 4>& trace_sizes) {
    std::vector<Size> sizes;
    sizes.reserve(trace_sizes.size());
    for (const Size trace_size : trace_sizes)
      sizes.push_back({has_dynamic_width ? trace_size.width : default_size.width,
                       has_dynamic_height ? trace_size.height : default_size.height});
    std::string request =
        format_metadata(session.recipe(), dataset_metadata,
                        session.model().run_info().dataset_info.is_right_to_left, thresholds) +
        '\n';
    session.model().run_inference([&](Task& task) {
      request += trace_outputs(
          task, {session.model().run_info().dataset_info.channel_count, input_spec.has_line_widths}, sizes);
    });
    return run_python_module("_onnx", request, "the export to ONNX");
  };
  try {
    return trace_and_convert(unaligned_sizes);
  } catch (const InputError& error) {
    if (!has_dynamic_width && !has_dynamic_height) throw;
    // Many networks fuse feature maps of several strides, and accept only sizes that all strides divide.
    std::string onnx_bytes = trace_and_convert(aligned_sizes);
    console.print_warning(
        fmt::format("the exported model accepts only heights and widths that are multiples of 64, since {}",
                    error.what()));
    return onnx_bytes;
  }
}

}  // namespace headrace
