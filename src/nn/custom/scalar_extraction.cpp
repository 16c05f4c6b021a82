#include "nn/custom/scalar_extraction.hpp"

#include <fmt/format.h>
#include <torch/csrc/jit/frontend/tracer.h>

#include <set>

#include "distributed/torch_pch.hpp"
#include "nn/custom/op_overrides.hpp"
#include "nn/kernels/tensor_utils.hpp"

namespace headrace {
namespace {

namespace jit = torch::jit;

thread_local const ScalarExtractionRecorder* active_recorder = nullptr;

/// Returns whether `node` reads only the shape, dtype or device of its input `input_index`.
bool reads_only_metadata(const jit::Node& node, size_t input_index) {
  const std::string_view name = node.kind().toUnqualString();
  if (input_index == 1) return name.ends_with("_as");
  return input_index == 0 &&
         (name == "size" || name == "numel" || name.ends_with("_like") || name.starts_with("new_"));
}

/// Returns whether the values of the input `input_index` determine the shape of the output of `node`.
bool determines_output_shape(const jit::Node& node, size_t input_index) {
  const std::string_view name = node.kind().toUnqualString();
  if (node.kind() == c10::prim::ListConstruct) {
    // A list contains either sizes or the tensors of an indexing operation, of which masks matter.
    const auto type = node.input(input_index)->type()->cast<c10::TensorType>();
    return !type || (type->scalarType() == at::kBool &&
                     std::ranges::any_of(node.output()->uses(), [](const jit::Use& use) {
                       return use.user->kind() == c10::aten::index;
                     }));
  }
  return name.starts_with("nonzero") || name.find("unique") != std::string_view::npos || name == "argwhere" ||
         (name == "masked_select" && input_index == 1) || (name == "where" && node.inputs().size() == 1);
}

/// Returns the nodes that modify `value` in place through a view, as `tensor[0] = other` does.
std::vector<const jit::Node*> list_mutations(const jit::Value& value) {
  std::vector<const jit::Node*> mutations;
  for (const jit::Use& use : value.uses()) {
    if (use.offset != 0) continue;
    if (std::string_view(use.user->kind().toUnqualString()).ends_with('_')) mutations.push_back(use.user);
    if (use.user->kind() == c10::aten::select || use.user->kind() == c10::aten::slice)
      std::ranges::copy(list_mutations(*use.user->output()), std::back_inserter(mutations));
  }
  return mutations;
}

bool depends_on_input_values(const jit::Value& value) {
  // The flag is true if the node's output values matter, and false if only its output shapes do.
  using Dependency = std::pair<const jit::Node*, bool>;
  std::vector<Dependency> pending_dependencies{{value.node(), true}};
  std::set<Dependency> visited_dependencies;
  while (!pending_dependencies.empty()) {
    const auto [node, needs_values] = pending_dependencies.back();
    pending_dependencies.pop_back();
    if (node->kind() == c10::prim::Param && needs_values) return true;
    if (!visited_dependencies.emplace(node, needs_values).second) continue;
    for (size_t index = 0; index < node->inputs().size(); ++index) {
      pending_dependencies.emplace_back(
          node->input(index)->node(),
          needs_values ? !reads_only_metadata(*node, index) : determines_output_shape(*node, index));
    }
    if (!needs_values || node->outputs().size() != 1) continue;
    for (const jit::Node* mutation : list_mutations(*node->output()))
      pending_dependencies.emplace_back(mutation, true);
  }
  return false;
}

/// Returns the traced value of the first argument that depends on the values of the inputs, or null.
const jit::Value* find_input_dependent_value(const IValueStack& arguments) {
  for (const c10::IValue& argument : arguments) {
    if (!argument.isTensor() || !jit::tracer::getTracingState()->hasValue(argument)) continue;
    const jit::Value* value = jit::tracer::getValueTrace(argument);
    if (depends_on_input_values(*value)) return value;
  }
  return nullptr;
}

std::string describe_origin(std::string_view module_name, const jit::Value& value) {
  const auto location = value.node()->sourceRange().file_line_col();
  return location ? fmt::format("{} ({}:{})", module_name, std::get<0>(*location), std::get<1>(*location))
                  : std::string(module_name);
}

}  // namespace

ScalarExtractionRecorder::ScalarExtractionRecorder(std::vector<ScalarExtraction>& extractions,
                                                   std::optional<size_t> negated_index)
    : extractions_(extractions), negated_index_(negated_index) {
  active_recorder = this;
}

ScalarExtractionRecorder::~ScalarExtractionRecorder() { active_recorder = nullptr; }

bool ScalarExtractionRecorder::record_extraction(ScalarExtraction extraction) const {
  extractions_.push_back(std::move(extraction));
  return extractions_.back().is_boolean && negated_index_ == extractions_.size() - 1;
}

IValueStack run_scalar_extraction(ForwardContext& forward_context, const OpOverride& op,
                                  IValueStack arguments) {
  const jit::Value* value =
      active_recorder != nullptr && is_tracing() ? find_input_dependent_value(arguments) : nullptr;
  IValueStack results = op.run_original(std::move(arguments));
  if (value != nullptr && active_recorder->record_extraction(
                              {describe_origin(forward_context.module_name, *value), results[0].isBool()}))
    results[0] = !results[0].toBool();
  return results;
}

}  // namespace headrace
