#include "export/function_tracer.hpp"

#include <torch/csrc/jit/frontend/tracer.h>
#include <torch/csrc/jit/passes/inliner.h>

#include "core/error.hpp"
#include "distributed/torch_pch.hpp"
#include "nn/custom/scalar_extraction.hpp"

namespace headrace {

namespace jit = torch::jit;

FunctionTracer::FunctionTracer(Function function, const TensorVector& parameters)
    : function_(std::move(function)) {
  // Unless a parameter requires a gradient, scripted transformers use fused operators that ONNX lacks.
  for (const at::Tensor& parameter : parameters) {
    if (parameter.is_floating_point())
      constants_.emplace_back(parameter.set_requires_grad(true), parameter.detach());
  }
}

GraphPtr FunctionTracer::trace_graph(const TensorVector& inputs) {
  GraphPtr graph;
  std::vector<ScalarExtraction> extractions;
  {
    const ScalarExtractionRecorder recorder(extractions);
    graph = record_operators(inputs);
  }
  for (size_t index = 0; index < extractions.size(); ++index) {
    if (extractions[index].is_boolean && is_assertion(inputs, index)) continue;
    fail_input(
        "{} derives a scalar or a branch condition from its input values, which ONNX export would record as "
        "a constant; use tensor operations such as torch.where",
        extractions[index].origin);
  }
  return graph;
}

GraphPtr FunctionTracer::record_operators(const TensorVector& inputs) {
  const auto run_function = [&](const jit::Stack& values) {
    jit::Graph& graph = *jit::tracer::getTracingState()->graph;
    for (const auto& [parameter, constant] : constants_)
      jit::tracer::setValueTrace(parameter, graph.insertConstant(constant));
    TensorVector traced_inputs;
    for (const c10::IValue& value : values) traced_inputs.push_back(value.toTensor());
    try {
      const TensorVector outputs = function_(traced_inputs);
      return jit::Stack{c10::ivalue::Tuple::create(jit::Stack(outputs.begin(), outputs.end()))};
    } catch (const std::runtime_error&) {
      // Tracing is paused inside an operator, and stays paused if that operator throws.
      has_raised_outside_operator_ = jit::tracer::isTracing();
      throw;
    }
  };
  GraphPtr graph =
      jit::tracer::trace(jit::Stack(inputs.begin(), inputs.end()), run_function, [](const at::Tensor&) {
        return "";
      }).first->graph;
  jit::Inline(*graph);
  return graph;
}

// A condition is an assertion if the code raises an exception when it receives the opposite value.
bool FunctionTracer::is_assertion(const TensorVector& inputs, size_t extraction_index) {
  std::vector<ScalarExtraction> extractions;
  const ScalarExtractionRecorder recorder(extractions, extraction_index);
  has_raised_outside_operator_ = false;
  try {
    record_operators(inputs);
    return false;
  } catch (const std::runtime_error&) {
    return has_raised_outside_operator_;
  }
}

}  // namespace headrace
