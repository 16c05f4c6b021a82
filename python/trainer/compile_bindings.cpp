#include "compile_bindings.hpp"

#include "distributed/launch/watchdog.hpp"
#include "nn/custom/forward_scope.hpp"
#include "train/python_bridge.hpp"

namespace headrace::python {
namespace {

/// The longest time for which one compilation suspends the stall timeout.
constexpr std::chrono::seconds max_compilation_time = std::chrono::hours(1);

void set_compiling(bool is_compiling) {
  ForwardScope::set_suspended(is_compiling);
  suspend_stall_timeout(is_compiling ? max_compilation_time : std::chrono::seconds(0));
}

bool is_distributed_forward() {
  const ForwardContext* context = ForwardScope::get_context();
  return context != nullptr && !context->layer_context.collectives->is_single_process();
}

}  // namespace

void bind_compile_functions(nanobind::module_& module) {
  module.def("is_compiled_step", [] { return get_python_bridge().is_compiled_step; });
  module.def("is_distributed_forward", is_distributed_forward);
  module.def("set_compiling", set_compiling);
}

}  // namespace headrace::python
