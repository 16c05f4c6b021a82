#include "train/optim/parameter_selection.hpp"

#include <fmt/ranges.h>
#include <fnmatch.h>

#include <regex>

#include "core/error.hpp"
#include "distributed/torch_pch.hpp"
#include "nn/custom/custom_module.hpp"

namespace headrace {
namespace {

/// Returns the task's custom model or backbone, with its name. The module is null if the task has neither.
std::pair<std::string, std::shared_ptr<torch::nn::Module>> find_network(const Task& task) {
  const TransferableModules names = task.get_transferable_modules();
  const auto children = task.named_children();
  const std::string& name = children.contains(names.custom_model) ? names.custom_model : names.backbone;
  return {name, children.contains(name) ? children[name] : nullptr};
}

/// Returns the name of the numbered block that contains a parameter, or an empty string.
std::string find_block_name(const std::string& parameter_name) {
  static const std::regex block_pattern(R"(^(?!stem\.)(.*?\.)??\d+\.((blocks?\.|layers?\.)?\d+\.)?)");
  std::smatch match;
  return std::regex_search(parameter_name, match, block_pattern) ? match.str() : "";
}

}  // namespace

void freeze_matching_parameters(Task& task, const std::vector<std::string>& patterns,
                                CustomModule* custom_module) {
  if (patterns.empty()) return;
  const std::shared_ptr<torch::nn::Module> network = find_network(task).second;
  if (!network) fail_input("backbone.freeze is set, but this task has no backbone; remove it");
  const auto parameters = network->named_parameters();
  std::vector<std::string> frozen_names;
  for (const std::string& pattern : patterns) {
    const size_t previous_count = frozen_names.size();
    for (const auto& [name, parameter] : parameters.pairs()) {
      if (fnmatch(pattern.c_str(), name.c_str(), 0) != 0 &&
          fnmatch((pattern + ".*").c_str(), name.c_str(), 0) != 0)
        continue;
      parameter.set_requires_grad(false);
      frozen_names.push_back(name);
    }
    if (frozen_names.size() == previous_count) {
      fail_input("backbone.freeze has {}, which matches no parameter; the top-level modules are {}", pattern,
                 fmt::join(network->named_children().keys(), ", "));
    }
  }
  for (const auto& [name, module] : network->named_modules("", /*include_self=*/false).pairs()) {
    auto* norm = dynamic_cast<BatchNorm*>(module.get());
    if (norm != nullptr && std::ranges::count(frozen_names, name + ".weight") > 0) norm->freeze_statistics();
  }
  if (custom_module != nullptr) custom_module->freeze_batch_norms(frozen_names);
}

std::map<std::string, int> compute_layer_depths(const Task& task) {
  const auto [network_name, network] = find_network(task);
  if (!network) return {};
  std::vector<std::string> names = network->named_parameters().keys();
  // The parameters after the last block are a whole model's head. A backbone's belong to that block.
  if (network_name != task.get_transferable_modules().backbone) {
    while (!names.empty() && find_block_name(names.back()).empty()) names.pop_back();
  }
  std::map<std::string, int> depths;
  std::string current_block;
  int layer_index = 0;
  for (const std::string& name : names) {
    if (const std::string block = find_block_name(name);
        !block.empty() && std::exchange(current_block, block) != block)
      ++layer_index;
    depths[fmt::format("{}.{}", network_name, name)] = layer_index;
  }
  for (auto& [name, depth] : depths) depth = layer_index + 1 - depth;
  return depths;
}

}  // namespace headrace
