#include "train/checkpoint/pretrained.hpp"

#include <fmt/ranges.h>

#include <regex>
#include <set>

#include "core/error.hpp"
#include "distributed/torch_pch.hpp"
#include "image/pixels.hpp"
#include "serialization/torch_archive.hpp"
#include "train/checkpoint/transferable_weights.hpp"

namespace headrace {
namespace {

/// Returns the tensors whose names start with `prefix`, with the prefix removed.
StoredTensors extract_by_prefix(const StoredTensors& stored_tensors, const std::string& prefix) {
  StoredTensors selected_tensors;
  for (auto entry = stored_tensors.lower_bound(prefix);
       entry != stored_tensors.end() && entry->first.starts_with(prefix); ++entry)
    selected_tensors[entry->first.substr(prefix.size())] = entry->second;
  return selected_tensors;
}

/// Returns a checkpoint's backbone or custom model under its native names, with the classifier as "fc". The
/// EMA weights take precedence over the model's.
StoredTensors extract_backbone_tensors(const StoredTensors& all_tensors,
                                       const TransferableModules& module_names) {
  StoredTensors stored_tensors;
  for (const std::string model_prefix : {"ema.", "model."}) {
    stored_tensors.merge(extract_by_prefix(all_tensors, model_prefix + module_names.backbone + "."));
    stored_tensors.merge(extract_by_prefix(all_tensors, model_prefix + module_names.custom_model + "."));
    for (const auto& [name, tensor] :
         extract_by_prefix(all_tensors, model_prefix + module_names.classifier + "."))
      stored_tensors.emplace("fc." + name, tensor);
  }
  return stored_tensors;
}

/// Replaces transformers' separate query, key and value projections by one that is named qkv.
void fuse_attention_projections(StoredTensors& stored_tensors) {
  static const std::regex query_pattern(R"((.*\.)query(\.\w+))");
  for (const auto& [name, query] : StoredTensors(stored_tensors)) {
    std::smatch match;
    if (!std::regex_match(name, match, query_pattern)) continue;
    const auto key = stored_tensors.extract(match.format("$1key$2"));
    const auto value = stored_tensors.extract(match.format("$1value$2"));
    if (!key || !value || key.mapped().sizes() != query.sizes() || value.mapped().sizes() != query.sizes())
      continue;
    stored_tensors.erase(name);
    stored_tensors[match.format("$1qkv$2")] = at::cat({query, key.mapped(), value.mapped()});
  }
}

/// Returns whether `prefix` consists only of wrapper names, such as those that DistributedDataParallel or a
/// Lightning module adds.
bool is_wrapper_prefix(std::string_view prefix) {
  static const std::set<std::string_view> wrapper_names{"state_dict", "model_state_dict", "model",
                                                        "module",     "backbone",         "_orig_mod"};
  for (size_t dot_position = 0; (dot_position = prefix.find('.')) != std::string_view::npos;
       prefix.remove_prefix(dot_position + 1)) {
    if (!wrapper_names.contains(prefix.substr(0, dot_position))) return false;
  }
  return true;
}

/// Returns the prefix and the name mapping under which an external file matches the most tensors of `target`.
std::pair<std::string, StateDictMapping> detect_prefix_and_mapping(const TransferableWeights& target,
                                                                   const StoredTensors& stored_tensors,
                                                                   const std::filesystem::path& path) {
  const std::array mappings{target.get_state_dict_mapping(WeightNaming::timm),
                            target.get_state_dict_mapping(WeightNaming::torchvision),
                            target.get_state_dict_mapping(WeightNaming::transformers)};
  // Maps each prefix to its number of matching tensors under each mapping.
  std::map<std::string, std::array<int, mappings.size()>> match_counts{{"", {}}};
  for (size_t mapping_index = 0; mapping_index < mappings.size(); ++mapping_index) {
    std::set<std::string, std::less<>> expected_names;
    for (const auto& [name, tensor] : target.tensors)
      expected_names.insert(mappings[mapping_index].get_external_name(name));
    for (const auto& [name, tensor] : stored_tensors) {
      for (size_t start = 0; start < name.size(); start = std::min(name.find('.', start), name.size()) + 1) {
        if (expected_names.contains(std::string_view(name).substr(start)))
          ++match_counts[name.substr(0, start)][mapping_index];
      }
    }
  }
  const auto compute_score = [&](const auto& entry) {
    return std::pair(std::ranges::max(entry.second), is_wrapper_prefix(entry.first));
  };
  const auto best_match = std::ranges::max_element(match_counts, {}, compute_score);
  std::vector<std::string> tied_prefixes;
  for (const auto& entry : match_counts) {
    if (compute_score(entry) == compute_score(*best_match)) tied_prefixes.push_back(entry.first);
  }
  if (tied_prefixes.size() > 1 && compute_score(*best_match).first * size_t{2} > target.tensors.size()) {
    fail_input("{} contains several matching networks, under {}; select one with backbone.weights_prefix",
               path.string(), fmt::join(tied_prefixes, " and "));
  }
  return {best_match->first,
          mappings[std::ranges::max_element(best_match->second) - best_match->second.begin()]};
}

/// Converts the weights of a convolution that reads the image to `shape`, as timm's `adapt_input_conv` does:
/// one channel gets the sum of the stored ones; otherwise they are repeated, and scaled to keep the output's
/// magnitude. Returns `value` unchanged unless only its input channel count differs.
at::Tensor adapt_input_channels(const at::Tensor& value, std::vector<int64_t> shape) {
  const int64_t stored_count = value.size(1);
  const int64_t channel_count = std::exchange(shape[1], stored_count);
  if (value.sizes() != shape || stored_count == channel_count || stored_count < 1 ||
      stored_count > max_channel_count)
    return value;
  const at::Tensor value_float64 = value.to(at::kDouble);
  if (channel_count == 1) return value_float64.sum(1, /*keepdim=*/true);
  const int64_t repeat_count = (channel_count + stored_count - 1) / stored_count;
  return value_float64.repeat({1, repeat_count, 1, 1}).slice(1, 0, channel_count) * stored_count /
         channel_count;
}

/// Loads the heads from a checkpoint of the same task. A classifier keeps its initial weights if the number
/// of classes differs.
void load_heads(const Task& task, const TransferableModules& module_names,
                const StoredTensors& checkpoint_tensors, const std::filesystem::path& path) {
  StoredTensors stored_tensors = extract_by_prefix(checkpoint_tensors, "ema.");
  stored_tensors.merge(extract_by_prefix(checkpoint_tensors, "model."));
  TensorMap head_tensors = get_named_tensors(task);
  std::erase_if(head_tensors, [&](const auto& entry) {
    return std::ranges::none_of(module_names.heads,
                                [&](const std::string& head) { return entry.first.starts_with(head + "."); });
  });
  // A checkpoint of a different task provides only the backbone.
  if (std::ranges::none_of(head_tensors,
                           [&](const auto& entry) { return stored_tensors.contains(entry.first); }))
    return;

  for (const auto& [name, tensor] : head_tensors) {
    const at::Tensor& stored_tensor = stored_tensors[name];
    if (stored_tensor.defined() && stored_tensor.sizes() == tensor.sizes()) {
      tensor.copy_(stored_tensor);
    } else if (!stored_tensor.defined() ||
               name.find("." + module_names.class_dependent_layer + ".") == std::string::npos) {
      fail_input(
          "{} does not match the task: {} {}; set the task's options to those of that run, or load only its "
          "backbone, which `headrace export` writes",
          path.string(), name,
          !stored_tensor.defined()
              ? "is missing"
              : fmt::format("has the shape {}, not {}", stored_tensor.sizes().vec(), tensor.sizes().vec()));
    }
  }
}

}  // namespace

std::string load_pretrained_backbone(const Task& task, const WeightFile& file,
                                     const std::filesystem::path& path,
                                     const std::optional<std::string>& prefix) {
  const TransferableWeights target(task);
  StoredTensors stored_tensors =
      file.is_checkpoint ? extract_backbone_tensors(file.tensors, target.module_names) : file.tensors;
  StateDictMapping mapping;
  if (prefix) {
    stored_tensors =
        extract_by_prefix(file.tensors, prefix->empty() || prefix->ends_with('.') ? *prefix : *prefix + '.');
    if (stored_tensors.empty())
      fail_input("backbone.weights_prefix is {}, but no tensor name in {} starts with it", *prefix,
                 path.string());
  }
  if (!file.is_checkpoint) {
    if (target.custom_module == nullptr) fuse_attention_projections(stored_tensors);
    std::string detected_prefix;
    std::tie(detected_prefix, mapping) = detect_prefix_and_mapping(target, stored_tensors, path);
    stored_tensors = extract_by_prefix(stored_tensors, detected_prefix);
  }

  std::vector<std::pair<at::Tensor, at::Tensor>> pending_copies;
  std::vector<std::string> mismatches;
  // The first convolution's input channel counts in the model and in the file. A stem with parallel branches
  // has further convolutions with the same counts.
  std::optional<std::pair<int64_t, int64_t>> image_channel_counts;
  for (const auto& [native_name, tensor] : target.tensors) {
    const std::string name = mapping.get_external_name(native_name);
    const auto entry = stored_tensors.extract(name);
    if (!entry) {
      if (tensor.is_floating_point()) mismatches.push_back(name + " is missing");
      continue;
    }
    const std::vector<int64_t> shape = mapping.get_external_shape(name, tensor.sizes().vec());
    const at::Tensor& stored_tensor = entry.mapped();
    at::Tensor value = stored_tensor;
    if (shape.size() == 4 && stored_tensor.dim() == 4) {
      const std::pair channel_counts(shape[1], stored_tensor.size(1));
      if (!image_channel_counts) image_channel_counts = channel_counts;
      if (channel_counts == image_channel_counts) value = adapt_input_channels(stored_tensor, shape);
    }
    if (value.sizes() == shape) {
      pending_copies.emplace_back(
          tensor, value.to(at::kDouble).reshape(tensor.sizes()) - mapping.get_value_offset(name));
    } else {
      mismatches.push_back(
          fmt::format("{} has the shape {}, not {}", name, stored_tensor.sizes().vec(), shape));
    }
  }
  const size_t network_tensor_count = pending_copies.size();
  for (const auto& [name, tensor] : target.classifier_tensors) {
    const auto it = stored_tensors.find(mapping.classifier_name + "." + name);
    if (it != stored_tensors.end() && tensor.sizes() == it->second.sizes() &&
        !target.module_names.classifier_scale.defined())
      pending_copies.emplace_back(tensor, it->second);
  }
  for (const auto& [name, tensor] : stored_tensors) {
    if (!target.is_ignorable(name, mapping)) mismatches.push_back(name + " is unexpected");
  }
  if (!mismatches.empty()) {
    constexpr size_t max_listed_mismatches = 8;
    const std::string overflow_suffix =
        mismatches.size() > max_listed_mismatches
            ? fmt::format(", and {} more", mismatches.size() - max_listed_mismatches)
            : "";
    mismatches.resize(std::min(mismatches.size(), max_listed_mismatches));
    fail_input(
        "{} does not match the backbone: {}{}; set backbone.name and its options to those of the weights",
        path.string(), fmt::join(mismatches, ", "), overflow_suffix);
  }
  if (target.module_names.zeroes_new_classifier) {
    for (const auto& [name, tensor] : target.classifier_tensors) tensor.zero_();
  }
  for (const auto& [tensor, value] : pending_copies) tensor.copy_(value);
  if (file.is_checkpoint) load_heads(task, target.module_names, file.tensors, path);
  return fmt::format("{} tensors{}", pending_copies.size(),
                     target.classifier_tensors.empty()              ? ""
                     : pending_copies.size() > network_tensor_count ? ", including the last layer"
                                                                    : "; the last layer is new");
}

}  // namespace headrace
