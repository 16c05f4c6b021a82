#include "train/config/hub_config.hpp"

#include <nlohmann/json.hpp>

#include "core/error.hpp"
#include "core/file_io.hpp"

namespace headrace {
namespace {

namespace fs = std::filesystem;
using nlohmann::json;

json read_json_object(const fs::path& path) {
  json value = json::parse(read_file(path), nullptr, /*allow_exceptions=*/false);
  if (!value.is_object()) fail_input("{} is not valid JSON; download it again", path.string());
  // transformers writes null for an option that is not set.
  for (auto entry = value.begin(); entry != value.end();)
    entry = entry->is_null() ? value.erase(entry) : std::next(entry);
  return value;
}

json convert_timm_config(const json& config) {
  // Older repositories have these keys at the top level.
  const json& section = config.contains("pretrained_cfg") ? config["pretrained_cfg"] : config;
  json preprocessing;
  for (const char* key : {"mean", "std", "interpolation", "crop_pct", "crop_mode"}) {
    if (section.contains(key) && !section[key].is_null()) preprocessing[key] = section[key];
  }
  if (section.contains("input_size")) preprocessing["image_size"] = section["input_size"].back();
  return preprocessing;
}

/// Returns the `size` of a Resize, from one of the forms that an image processor has.
json convert_size(const json& size, bool is_shorter_side) {
  if (size.is_number()) return is_shorter_side ? size : json{size, size};
  if (size.contains("shortest_edge") && size["shortest_edge"].is_number()) return size["shortest_edge"];
  return {size.at("height"), size.at("width")};
}

json convert_processor_config(const json& config) {
  json preprocessing;
  if (!config.value("do_normalize", true)) {
    preprocessing = {{"mean", 0}, {"std", 1}};
  } else if (config.contains("image_mean")) {
    preprocessing = {{"mean", config["image_mean"]}, {"std", config.at("image_std")}};
  }
  constexpr int pillow_bicubic_filter = 3;
  preprocessing["interpolation"] =
      config.value("resample", 0) == pillow_bicubic_filter ? "bicubic" : "bilinear";
  if (!config.contains("size")) return preprocessing;

  const bool has_crop = config.value("do_center_crop", false) && config.contains("crop_size");
  const json size =
      convert_size(config["size"], has_crop || config.contains("crop_pct") || config.contains("max_size"));
  const json output_size = has_crop ? convert_size(config["crop_size"], false).back() : size.back();
  preprocessing["image_size"] = output_size;
  preprocessing["crop_pct"] = config.value("crop_pct", output_size.get<double>() / size.back().get<double>());
  preprocessing["crop_mode"] = size.is_array() ? "squash" : "center";
  preprocessing["resize"] = {{"size", size}};
  const json max_size = config["size"].contains("longest_edge") ? config["size"]["longest_edge"]
                                                                : config.value("max_size", json());
  if (size.is_number() && max_size > size) preprocessing["resize"]["max_size"] = max_size;
  return preprocessing;
}

}  // namespace

ConfigNode read_hub_preprocessing(const fs::path& directory) {
  const bool has_processor = fs::exists(directory / "preprocessor_config.json");
  const fs::path path = directory / (has_processor ? "preprocessor_config.json" : "config.json");
  if (!fs::exists(path)) return {};
  try {
    const json config = read_json_object(path);
    return parse_yaml((has_processor ? convert_processor_config(config) : convert_timm_config(config)).dump(),
                      "");
  } catch (const json::exception& error) {
    fail_input("{} specifies a preprocessing that is not supported ({})", path.string(), error.what());
  }
}

std::string read_hub_architecture(const fs::path& directory, const std::string& model_name) {
  const fs::path path = directory / "config.json";
  json config = fs::exists(path) ? read_json_object(path) : json::object();
  if (!config.contains("architecture") && !config.contains("model_type")) {
    fail_input(
        "{} has no config.json of timm or transformers, so its architecture is unknown; set backbone.name to "
        "that of "
        "its weights",
        model_name);
  }
  // The classes are the dataset's, and the recipe records the preprocessing.
  for (const char* key : {"id2label", "label2id", "label_names", "label_descriptions", "pretrained_cfg"})
    config.erase(key);
  return config.dump();
}

}  // namespace headrace
