#include "train/python_subprocess.hpp"

#include <csignal>

#include "core/error.hpp"
#include "core/interrupt_scope.hpp"
#include "data/external/python_process.hpp"
#include "distributed/launch/signals.hpp"

namespace headrace {

std::string run_python_module(const std::string& module_name, std::string_view input,
                              std::string_view operation_name) {
  const auto check_stop_signal = [&] {
    if (get_stop_signal() != 0)
      fail("{} was stopped by {}", operation_name, get_signal_name(get_stop_signal()));
  };
  const InterruptScope interrupt_scope(check_stop_signal);
  std::signal(SIGCHLD, SIG_DFL);
  try {
    return call_python_module(module_name, input, operation_name);
  } catch (const std::runtime_error&) {
    check_stop_signal();  // A terminal also sends its signal to the child, which may exit first.
    throw;
  }
}

}  // namespace headrace
