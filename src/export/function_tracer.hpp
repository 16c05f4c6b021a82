#pragma once

#include <torch/csrc/jit/ir/ir.h>

#include <functional>

namespace headrace {

using TensorVector = std::vector<at::Tensor>;
using GraphPtr = std::shared_ptr<torch::jit::Graph>;

/// Records the operators of a function, which may run C++, TorchScript and Python code.
class FunctionTracer {
 public:
  using Function = std::function<TensorVector(const TensorVector& inputs)>;

  /// The `parameters` that `function` reads become constants of each graph.
  FunctionTracer(Function function, const TensorVector& parameters);

  /// Throws InputError if the values of `inputs` determine a scalar or a branch, other than an assertion.
  GraphPtr trace_graph(const TensorVector& inputs);

 private:
  GraphPtr record_operators(const TensorVector& inputs);
  bool is_assertion(const TensorVector& inputs, size_t extraction_index);

  Function function_;
  std::vector<std::pair<at::Tensor, at::Tensor>> constants_;  ///< Each parameter and its detached value.
  bool has_raised_outside_operator_ = false;
};

}  // namespace headrace
