// The extension module `headrace._trainer`, which runs a command of the executable in a Python worker.

#include <nanobind/nanobind.h>

#include "cli/program.hpp"
#include "compile_bindings.hpp"
#include "predictor_bindings.hpp"
#include "python_data.hpp"
#include "python_module.hpp"
#include "python_objective.hpp"

namespace headrace::python {
namespace {

void install_python_bridge(const nb::bytes& executable_path, bool is_in_user_process) {
  PythonBridge& bridge = get_python_bridge();
  bridge.executable_path = executable_path.c_str();
  bridge.is_in_user_process = is_in_user_process;
  bridge.load_hub_weights = load_hub_weights;
  bridge.load_module = load_python_module;
  bridge.load_objective = load_python_objective;
  install_data_functions(bridge);
  bridge.seed_generators = [seed_function = import_attribute("_worker", "seed_generators").release()](
                               uint64_t seed) { call_with_gil([&] { seed_function(seed); }); };
  bridge.prepare_tracing = [] { call_with_gil([] { import_attribute("_tracing", "prepare_tracing")(); }); };
  bridge.rethrow_pending_exception = [] {
    call_with_gil([] {
      if (PyErr_Occurred() != nullptr) throw nb::python_error();
    });
  };
}

void run_command(const nb::list& encoded_arguments) {
  std::vector<char*> arguments;
  for (const nb::handle argument : encoded_arguments)
    arguments.push_back(const_cast<char*>(nb::borrow<nb::bytes>(argument).c_str()));
  const nb::gil_scoped_release gil_release;
  run_program(static_cast<int>(arguments.size()), arguments.data());
}

}  // namespace
}  // namespace headrace::python

NB_MODULE(_trainer, module) {
  module.def("install_bridge", headrace::python::install_python_bridge);
  module.def("run_command", headrace::python::run_command);
  headrace::python::bind_compile_functions(module);
  headrace::python::bind_predictor(module);
}
