#include "train/config/data_config.hpp"

#include <algorithm>
#include <array>
#include <cstdlib>

#include "core/error.hpp"
#include "data/sources/records/shard_discovery.hpp"
#include "data/sources/registry.hpp"
#include "train/config/image_size.hpp"

namespace headrace {
namespace {

namespace fs = std::filesystem;

constexpr std::array split_names{"train", "val", "test"};

using PathList = std::vector<std::string>;

bool is_split_name(std::string_view key) { return std::ranges::count(split_names, key) > 0; }

std::optional<CodeReference> parse_dataset_code(const Options& section, std::string_view split) {
  if (section.is_collecting_schema() || !is_split_name(split)) return {};
  const ConfigNode node = section.with_traits(data_path_traits).get_raw(split, "");
  const std::string& name = (node.find("name") != nullptr ? *node.find("name") : node).text;
  if (!name.ends_with(".pt") && !is_factory_name(name)) return {};
  return CodeReference::parse_node(node, section.get_full_key(split));
}

std::optional<PathList> parse_paths(const Options& section, std::string_view key) {
  if (const auto code = parse_dataset_code(section, key)) return PathList{code->name};
  Options options = section.with_traits(data_path_traits);
  if (key == "train")
    return options.get_required<PathList>(
        key, "the path of the training set; for shards, also a glob or a list; or package.module:factory");
  return options.get_optional<PathList>(
      key, key == "val" ? "the path of the validation set" : "the path of the set for `eval --split test`");
}

double parse_view_scale(Options& section, const ConfigNode& views) {
  const ConfigNode node = section.get_raw(
      "image_size",
      "the output size of the largest view, to which all sizes are scaled; auto is that of backbone.weights");
  if (node.kind == ConfigNode::Kind::null || node.text == "auto") return 1;
  const std::optional<int> output_size = find_output_size(views);
  if (!output_size)
    section.reject_value("image_size", "no transform of data.views has a size; add one, such as Resize");
  return static_cast<double>(section.get_required<int>("image_size", "", {1, 65535})) / *output_size;
}

}  // namespace

DataConfig::DataConfig(Options section, const EngineConfig& engine_config) : options(std::move(section)) {
  for (const char* split : split_names) {
    const auto paths = parse_paths(options, split);
    const bool has_empty_path = paths && (paths->empty() || std::ranges::count(*paths, "") > 0);
    // The schema collector returns an empty string for an absent required option.
    if (has_empty_path && options.get_resolved_config()[split].kind != ConfigNode::Kind::null)
      options.reject_value(split, "use a non-empty path");
  }
  source_options = SourceOptions::parse_options(options);
  Options path_options = options.with_traits(data_path_traits);
  Options job_options = options.with_scope(OptionScope::job);
  Options process_options = options.with_scope(OptionScope::process);
  path_options.get_optional<std::string>("val_annotations", "like `annotations`, for the validation set");
  path_options.get_optional<std::string>("test_annotations", "like `annotations`, for the test set");
  source_options.annotations_path = get_path("annotations").value_or("");
  source_options.class_names_path = source_options.class_names_path.empty() ? "" : *get_path("names");
  const TaskPlan& task = engine_config.task;
  input_spec = task.input_spec;
  source_options.required_fields = task.required_fields;
  if (task.configure_sources) task.configure_sources(source_options);
  loader_options.has_text_lines = task.input_spec.has_line_widths;
  source_options.alphabet_path = source_options.alphabet_path.empty() ? "" : *get_path("alphabet");
  limit = options.get_optional<int64_t>("limit", "trains on a fixed random subset of this many samples", {1});
  val_limit = options.get_optional<int64_t>("val_limit",
                                            "validates on a fixed random subset of this many samples", {1});
  val_fraction = options.get<double>(
      "val_fraction", 0, "without another validation set, holds out this stratified fraction of data.train",
      {0, 0.9});
  balances_classes =
      options.get<bool>("balance", false, "weights the sampler so that all classes are equally likely");
  checks_learnability = job_options.get<bool>(
      "precheck", true,
      "refuses data that cannot be learned, such as constant images, before the first step");

  views = options.get_raw("views", "a list of transforms for each training view; default: the task's");
  if (views.kind == ConfigNode::Kind::null) views = parse_yaml(task.default_views, "");
  make_views(views, options.get_full_key("views"));
  val_views = options.get_raw("val_views", "the transforms for evaluation; default: derived from views");
  if (val_views.kind == ConfigNode::Kind::null) val_views = engine_config.make_default_evaluation_view(views);
  if (make_views(val_views, options.get_full_key("val_views")).size() != 1) {
    options.reject_value("val_views", "use a single list of transforms");
  }
  view_scale = parse_view_scale(options, views);
  for (ConfigNode* view_list : {&views, &val_views}) {
    if (view_scale != 1) scale_views(*view_list, view_scale);
  }
  val_batch_size = job_options.get_optional<int64_t>(
      "val_batch_size",
      "the evaluation batch size per process; default: global_batch_size, up to 256 images and on the CPU a "
      "million pixels, or 1 for segment",
      {1, 1e9});
  if (!val_batch_size) val_batch_size = task.evaluation_batch_size;

  loader_options.thread_count = process_options.get<int>(
      "threads", 0, "loader threads per process; 0 divides the cores among the processes", {0, 1024});
  const bool is_cache_enabled = process_options.get<bool>("cache", true, "caches decoded images in memory");
  const auto cache_mb = process_options.get_optional<int64_t>(
      "cache_mb", "the maximum cache size per loader; default: a quarter of the memory in total", {0, 1e9});
  if (!is_cache_enabled || cache_mb) loader_options.cache_bytes = is_cache_enabled ? *cache_mb << 20 : 0;
  const auto device_cache_mb = process_options.get_optional<int64_t>(
      "device_cache_mb", "the maximum GPU cache size per loader; default: an eighth of GPU memory in total",
      {0, 1e9});
  if (device_cache_mb) loader_options.device_cache_bytes = *device_cache_mb << 20;
  loader_options.gpu_decode_fraction = process_options.get_optional<double>(
      "gpu_decode", "the fraction of JPEG files decoded on the GPU; the default depends on the GPU", {0, 1});
  const auto on_error =
      job_options.get_choice("on_error", "raise", {"raise", "skip"},
                             "whether a corrupt image ends the run or is replaced by another sample");
  loader_options.on_error = on_error == "skip" ? OnError::skip : OnError::raise;
  loader_options.max_skipped_fraction =
      job_options.get<double>("max_skipped", loader_options.max_skipped_fraction,
                              "the maximum fraction of samples that may be skipped", {0, 1});
  loader_options.use_reduced_decode = options.get<bool>(
      "reduced_decode", false, "decodes large JPEGs at a smaller scale, which changes pixels");
}

void DataConfig::write_resolved_values(ConfigNode& section) const {
  for (const OptionSchema& schema : std::vector(options.get_schemas())) {
    // An option of type "any", such as `colors`, may contain inline values instead of a path.
    if (!schema.traits.is_path ||
        (schema.type == "any" && !is_split_name(schema.key) && !fs::exists(section[schema.key].text)))
      continue;
    if (const auto code = get_code(schema.key); code && code->is_factory()) continue;
    if (const auto absolute_path = get_path(schema.key))
      section[schema.key] = ConfigNode::make_scalar(*absolute_path);
  }
  section["views"] = views;
  section["val_views"] = val_views;
}

std::optional<CodeReference> DataConfig::get_code(std::string_view split) const {
  std::optional<CodeReference> code = parse_dataset_code(options, split);
  if (code && !code->is_factory()) code->name = *get_path(split);
  return code;
}

std::optional<fs::path> DataConfig::get_path(std::string_view key) const {
  const auto paths = parse_paths(options, key);
  if (!paths || paths->empty() || paths->front().empty()) return {};
  std::string joined_paths;
  for (std::string path : *paths) {
    // A shell does not expand the tilde in `data.train=~/photos`.
    const char* home_directory = std::getenv("HOME");
    if (home_directory != nullptr && path.starts_with("~/")) path.replace(0, 1, home_directory);
    joined_paths.append(joined_paths.empty() ? "" : records::list_separator)
        .append(records::make_absolute_list(path));
  }
  return joined_paths;
}

}  // namespace headrace
