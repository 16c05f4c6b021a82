#include "export/torchscript_tracer.hpp"

#include <ATen/CPUGeneratorImpl.h>
#include <torch/csrc/jit/passes/constant_propagation.h>
#include <torch/csrc/jit/passes/dead_code_elimination.h>

#include <sstream>

#include "core/error.hpp"
#include "distributed/torch_pch.hpp"
#include "export/function_tracer.hpp"

namespace headrace {
namespace {

namespace jit = torch::jit;
namespace aten = c10::aten;

/// The values of one integer in each of the traces.
using ValuesPerTrace = std::vector<int64_t>;

bool is_constant(const ValuesPerTrace& values) {
  return std::ranges::count(values, values[0]) == std::ssize(values);
}

/// Replaces traced constants with expressions of dynamic axes. The tracer records the sizes that C++ and
/// TorchScript code computes as constants; comparing the traces of several shapes reveals those constants and
/// the axes that they depend on.
class DynamicShapePass {
 public:
  /// Modifies `graphs[0]` in place.
  explicit DynamicShapePass(const std::vector<GraphPtr>& graphs) : graph_(*graphs[0]) {
    std::vector<std::vector<jit::Node*>> nodes;
    for (const GraphPtr& graph : graphs) {
      nodes.push_back({graph->param_node()});
      for (jit::Node* node : graph->nodes()) nodes.back().push_back(node);
      if (!std::ranges::equal(nodes.back(), nodes[0], {}, &jit::Node::kind, &jit::Node::kind))
        fail_input("the model runs different operators for different input shapes");
    }
    for (size_t node_index = 0; node_index < nodes[0].size(); ++node_index) {
      std::vector<jit::Node*> corresponding_nodes;
      corresponding_nodes.reserve(nodes.size());
      for (const auto& trace_nodes : nodes) corresponding_nodes.push_back(trace_nodes[node_index]);
      corresponding_nodes[0]->kind() == c10::prim::Constant ? replace_constant(corresponding_nodes)
                                                            : record_dynamic_axes(corresponding_nodes);
    }
  }

 private:
  struct DynamicAxis {
    ValuesPerTrace sizes;
    jit::Value* tensor;
    int64_t dim;
  };

  void record_dynamic_axes(const std::vector<jit::Node*>& corresponding_nodes) {
    for (size_t output_index = 0; output_index < corresponding_nodes[0]->outputs().size(); ++output_index) {
      std::vector<ValuesPerTrace> sizes_by_axis;
      for (jit::Node* node : corresponding_nodes) {
        const auto type = node->outputs().at(output_index)->type()->cast<c10::TensorType>();
        const ValuesPerTrace sizes =
            type ? type->sizes().concrete_sizes().value_or(ValuesPerTrace()) : ValuesPerTrace();
        sizes_by_axis.resize(std::max(sizes_by_axis.size(), sizes.size()));
        for (size_t axis = 0; axis < sizes.size(); ++axis) sizes_by_axis[axis].push_back(sizes[axis]);
      }
      for (size_t axis = 0; axis < sizes_by_axis.size(); ++axis) {
        if (sizes_by_axis[axis].size() < corresponding_nodes.size() || is_constant(sizes_by_axis[axis]))
          continue;
        // Among axes with equal sizes, the latest is the most likely source. An axis of a graph input is
        // preferred, since it is available without computation.
        const auto matching_axis = std::ranges::find(dynamic_axes_, sizes_by_axis[axis], &DynamicAxis::sizes);
        if (matching_axis != dynamic_axes_.end() && matching_axis->tensor->node() == graph_.param_node())
          continue;
        if (matching_axis != dynamic_axes_.end()) dynamic_axes_.erase(matching_axis);
        dynamic_axes_.insert(dynamic_axes_.begin(),
                             {sizes_by_axis[axis], corresponding_nodes[0]->outputs()[output_index],
                              static_cast<int64_t>(axis)});
      }
    }
  }

  void replace_constant(const std::vector<jit::Node*>& corresponding_nodes) {
    const c10::IValue first_value = *jit::toIValue(corresponding_nodes[0]->output());
    ValuesPerTrace values;
    for (jit::Node* node : corresponding_nodes) {
      const c10::IValue value = *jit::toIValue(node->output());
      if (value.isInt()) {
        values.push_back(value.toInt());
      } else if (value.isTensor() ? !are_tensors_equal(value.toTensor(), first_value.toTensor())
                                  : value != first_value) {
        fail_input("the model has a constant that depends on the shape of its input");
      }
    }
    if (values.empty() || is_constant(values)) return;
    const jit::WithInsertPoint insert_point(corresponding_nodes[0]);
    corresponding_nodes[0]->output()->replaceAllUsesWith(insert_size_expression(values));
  }

  static bool are_tensors_equal(const at::Tensor& a, const at::Tensor& b) {
    return a.is_same(b) || a.equal(b);
  }

  /// Inserts nodes that compute `values` as factor * size + offset, where size is one axis or the product of
  /// two. The simplest form is preferred.
  jit::Value* insert_size_expression(const ValuesPerTrace& values) {
    for (const DynamicAxis& axis : dynamic_axes_) {
      if (axis.sizes == values) return insert_size_node(axis);
    }
    for (const bool allow_offset : {false, true}) {
      for (const DynamicAxis& axis : dynamic_axes_) {
        if (const auto fit = fit_affine(values, axis.sizes, allow_offset))
          return insert_affine_nodes(*fit, insert_size_node(axis));
      }
      for (const DynamicAxis& first_axis : dynamic_axes_) {
        for (const DynamicAxis& second_axis : dynamic_axes_) {
          ValuesPerTrace products = first_axis.sizes;
          std::ranges::transform(products, second_axis.sizes, products.begin(), std::multiplies());
          if (const auto fit = fit_affine(values, products, allow_offset))
            return insert_affine_nodes(*fit, graph_.insert(aten::mul, {insert_size_node(first_axis),
                                                                       insert_size_node(second_axis)}));
        }
      }
    }
    fail_input("the model computes with the shape of its input in a way that a trace cannot follow");
  }

  /// The factor and the offset.
  using AffineFit = std::pair<int64_t, int64_t>;

  static std::optional<AffineFit> fit_affine(const ValuesPerTrace& values, const ValuesPerTrace& sizes,
                                             bool allow_offset) {
    if (is_constant(sizes)) return {};
    const auto [min_size, max_size] = std::ranges::minmax_element(sizes);
    const int64_t factor =
        (values[max_size - sizes.begin()] - values[min_size - sizes.begin()]) / (*max_size - *min_size);
    const int64_t offset = allow_offset ? values[0] - factor * sizes[0] : 0;
    const auto matches_fit = [&](int64_t value, int64_t size) { return value == factor * size + offset; };
    return std::ranges::equal(values, sizes, matches_fit) ? std::optional(AffineFit{factor, offset})
                                                          : std::nullopt;
  }

  jit::Value* insert_size_node(const DynamicAxis& axis) {
    return graph_.insert(aten::size, {axis.tensor, axis.dim});
  }

  jit::Value* insert_affine_nodes(const AffineFit& fit, jit::Value* size) {
    if (fit.first != 1) size = graph_.insert(aten::mul, {size, fit.first});
    return fit.second != 0 ? graph_.insert(aten::add, {size, fit.second}) : size;
  }

  jit::Graph& graph_;
  std::vector<DynamicAxis> dynamic_axes_;  ///< Ordered from the latest to the earliest.
};

/// Repeats scalar strides and paddings for each axis: C++ accepts one value for all axes, and ONNX does not.
void expand_window_arguments(jit::Graph& graph) {
  for (jit::Node* node : graph.nodes()) {
    if (node->maybeSchema() == nullptr) continue;
    for (size_t input_index = 0;
         input_index < std::min(node->inputs().size(), node->schema().arguments().size()); ++input_index) {
      jit::Node* list_node = node->input(input_index)->node();
      if (list_node->kind() != c10::prim::ListConstruct || list_node->inputs().size() != 1) continue;
      size_t axis_count = 1;
      if (node->kind() == aten::_convolution)
        axis_count = *node->input(1)->type()->expect<c10::TensorType>()->dim() - 2;
      if (std::string_view(node->kind().toUnqualString()).find("pool") != std::string_view::npos)
        axis_count = node->schema().arguments()[input_index].N().value_or(1);
      while (list_node->inputs().size() < axis_count) list_node->addInput(list_node->input(0));
    }
  }
}

/// Returns random images and, for text lines, their differing widths.
TensorVector make_example_inputs(const TraceInputSpec& input_spec, int64_t batch_size, Size size) {
  TensorVector inputs{at::rand({batch_size, input_spec.channel_count, size.height, size.width},
                               at::detail::createCPUGenerator(0))};
  if (input_spec.has_widths)
    inputs.push_back(size.width - at::arange(batch_size) * (size.width / (2 * batch_size)));
  return inputs;
}

}  // namespace

std::string trace_outputs(Task& task, const TraceInputSpec& input_spec, const std::vector<Size>& sizes) {
  const NoAutocastGuard no_autocast;
  for (const TensorVector& tensors : {task.parameters(), task.buffers()}) {
    for (const at::Tensor& tensor : tensors) {
      if (tensor.is_floating_point()) tensor.set_requires_grad(false).set_data(tensor.to(at::kFloat));
    }
  }
  // A task may fuse its weights here.
  task.train(false);

  std::vector<std::string> output_names;
  const auto compute_outputs = [&](const TensorVector& inputs) {
    const auto named_outputs = task.outputs({.views = {inputs[0]},
                                             .global_size = inputs[0].size(0),
                                             .widths = inputs.size() > 1 ? inputs[1] : at::Tensor()});
    TensorVector outputs;
    output_names.clear();
    for (const auto& [name, output] : named_outputs) {
      output_names.push_back(name);
      outputs.push_back(output);
    }
    return outputs;
  };
  const std::vector<TensorVector> inputs{make_example_inputs(input_spec, 2, sizes[0]),
                                         make_example_inputs(input_spec, 1, sizes[3])};
  const std::vector<TensorVector> outputs{compute_outputs(inputs[0]), compute_outputs(inputs[1])};

  FunctionTracer tracer(compute_outputs, task.parameters());
  std::vector<GraphPtr> graphs;
  constexpr std::array batch_sizes{2, 3, 5};
  // If only the batch size varies, two traces determine each affine fit.
  for (size_t trace_index = 0; trace_index < (sizes[0] == sizes[1] ? 2 : batch_sizes.size()); ++trace_index) {
    const TensorVector example_inputs =
        make_example_inputs(input_spec, batch_sizes[trace_index], sizes[trace_index]);
    graphs.push_back(tracer.trace_graph(example_inputs));
  }
  const DynamicShapePass dynamic_shape_pass(graphs);
  expand_window_arguments(*graphs[0]);
  jit::ConstantPropagation(graphs[0]);
  jit::EliminateDeadCode(graphs[0]);

  jit::Module module("__torch__.Model");
  module.register_attribute("training", c10::BoolType::get(), false);
  const auto add_attribute = [&](const std::string& name, const c10::IValue& value) {
    module.register_attribute(name, value.type(), value);
  };
  add_attribute("input_names", input_spec.has_widths ? std::vector<std::string>{"images", "widths"}
                                                     : std::vector<std::string>{"images"});
  add_attribute("output_names", output_names);
  add_attribute("inputs", inputs);
  add_attribute("outputs", outputs);
  graphs[0]->insertInput(0, "self")->setType(module.type());
  module.type()->addMethod(module._ivalue()->compilation_unit()->create_function(
      c10::QualifiedName(*module.type()->name(), "forward"), graphs[0]));
  std::ostringstream stream;
  module.save(stream);
  return std::move(stream).str();
}

}  // namespace headrace
