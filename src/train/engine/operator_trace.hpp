#pragma once

#include <functional>
#include <string>
#include <vector>

#include "distributed/torch_pch.hpp"

namespace headrace {

/// A summary of the operators that a function has called on CUDA tensors.
struct OperatorTrace {
  /// Covers what a CUDA graph fixes: the operators, their scalar arguments and the shapes of their tensors.
  uint64_t hash = 0;
  /// The name of the first operator that transfers data between the host and the GPU, if there is one.
  std::string host_operator_name;
  /// The storages of the operands that have outlived the function.
  std::vector<c10::Storage> persistent_storages;
};

/// Runs `function`, and traces the operators that it calls on this thread.
OperatorTrace trace_operators(const std::function<void()>& function);

}  // namespace headrace
