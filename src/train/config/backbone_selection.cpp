#include "train/config/backbone_selection.hpp"

#include <algorithm>
#include <array>

#include "core/error.hpp"
#include "core/file_io.hpp"
#include "serialization/safetensors.hpp"
#include "train/checkpoint/checkpoint.hpp"
#include "train/checkpoint/hf_hub.hpp"
#include "train/checkpoint/stored_code.hpp"
#include "train/config/engine_config.hpp"
#include "train/config/recipe_origin.hpp"

namespace headrace {
namespace {

namespace fs = std::filesystem;

struct BuiltInArchitecture {
  std::string_view name;
  std::string_view timm_suffix;  ///< Follows `name` in the name of the equal architecture of timm.
  bool has_feature_maps = true;
  std::string_view repository;  ///< If set, the only one whose weights it loads.
};

constexpr auto built_in_architectures =
    std::to_array<BuiltInArchitecture>({{"resnet18"},
                                        {"resnet34"},
                                        {"resnet50"},
                                        {"vit_tiny", "_patch16_224", false},
                                        {"vit_small", "_patch16_224", false},
                                        {"vit_base", "_patch16_224", false},
                                        {"convnext_tiny"},
                                        {"mobilenetv3_small", "_100"},
                                        {"mobilenetv3_large", "_100"},
                                        {"dinov2_small", "", false, "facebook/dinov2-small"},
                                        {"dinov2_base", "", false, "facebook/dinov2-base"}});

/// Returns whether the option `key` applies to a backbone of any architecture.
bool is_general_option(std::string_view key) { return is_weights_option(key) || key == "drop_path_rate"; }

/// Returns the built-in backbone that can load `repository`, or an empty string.
std::string_view find_built_in_backbone(const std::string& repository, const ConfigNode& backbone,
                                        bool needs_maps) {
  const fs::path model_path = repository.substr(0, repository.find('@'));
  const std::string model_name = model_path.filename();
  const auto match =
      std::ranges::find_if(built_in_architectures, [&](const BuiltInArchitecture& architecture) {
        return architecture.repository.empty() ? model_name.starts_with(architecture.name)
                                               : model_path == architecture.repository;
      });
  if (match == built_in_architectures.end() || (!match->has_feature_maps && needs_maps)) return {};
  // Options such as `patch` select a variant, and other owners append any text to the architecture's name.
  const bool is_variant =
      !std::ranges::all_of(backbone.keys, is_general_option) || !repository.starts_with("timm/");
  const bool is_equal =
      model_name.substr(0, model_name.find('.')).substr(match->name.size()) == match->timm_suffix;
  return is_equal || is_variant ? match->name : std::string_view();
}

void select_hub_backbone(const std::string& repository, ConfigNode& backbone, bool needs_maps) {
  const ConfigNode previous_backbone = backbone;
  for (const std::string& key : previous_backbone.keys) {
    if (key == "name" || (!is_general_option(key) && !is_set_by_user(backbone[key]))) backbone.erase(key);
  }
  const std::string_view built_in_name = find_built_in_backbone(repository, backbone, needs_maps);
  backbone["name"] = ConfigNode::make_scalar(built_in_name.empty() ? std::string(hub_scheme) + repository
                                                                   : std::string(built_in_name));
}

void inherit_run_backbone(const ConfigNode& weights, std::string_view section_key, ConfigNode& backbone) {
  if (!fs::exists(weights.text)) {
    fail_input(
        "{}{}.weights is {}, which does not exist; use a run directory, a weights file, timm/NAME or "
        "hf-hub:OWNER/NAME",
        format_location(weights), section_key, weights.text);
  }
  const fs::path path = resolve_weights_path(weights.text);
  const MappedFile file(path);
  if (path.extension() != ".safetensors" || !is_checkpoint(parse_safetensors(file.bytes(), path))) return;
  ConfigNode inherited_backbone =
      redirect_to_stored_code(parse_checkpoint(file.bytes(), path).recipe, path.parent_path())["backbone"];
  for (const char* key : {"weights_prefix", "freeze"}) inherited_backbone.erase(key);
  merge_config(inherited_backbone, backbone);
  backbone = std::move(inherited_backbone);
}

void select_network_from_weights(ConfigNode& recipe, const char* section_key, bool has_model,
                                 bool needs_maps) {
  const ConfigNode* backbone = recipe.find(section_key);
  const ConfigNode* weights = backbone != nullptr ? backbone->find("weights") : nullptr;
  if (weights == nullptr || weights->kind != ConfigNode::Kind::scalar) return;
  const ConfigNode* name = backbone->find("name");
  if (const auto repository = parse_hub_repository(weights->text)) {
    if (!has_model && (name == nullptr || !is_set_by_user(*name)))
      select_hub_backbone(*repository, recipe[section_key], needs_maps);
  } else if (name == nullptr) {
    inherit_run_backbone(*weights, section_key, recipe[section_key]);
  }
}

}  // namespace

void select_backbone_from_weights(ConfigNode& recipe) {
  const bool has_model = recipe.find("model") != nullptr && recipe["model"].kind != ConfigNode::Kind::null;
  const bool has_weights =
      recipe.find("backbone") != nullptr && recipe["backbone"].find("weights") != nullptr;
  select_network_from_weights(recipe, "backbone", has_model, has_weights && needs_feature_maps(recipe));
  select_network_from_weights(recipe, "teacher", /*has_model=*/false, /*needs_maps=*/false);
}

}  // namespace headrace
