#include "cli/python_worker.hpp"

#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <fstream>

#include "core/error.hpp"
#include "data/external/python_process.hpp"
#include "distributed/launch/rank_info.hpp"
#include "train/checkpoint/stored_code.hpp"
#include "train/python_bridge.hpp"
#include "train/python_data.hpp"

namespace headrace {
namespace {

// Works like `python -m`, but the working directory cannot shadow a package. An interrupt during the imports
// must not print a traceback.
constexpr const char* bootstrap_script =
    "import signal, sys; signal.getsignal(2) is signal.default_int_handler and signal.signal(2, "
    "signal.SIG_DFL); "
    "sys.path[:] = filter(None, sys.path); import headrace._worker as w; w.main()";

[[noreturn]] void execute_python_worker() {
  std::vector<std::string> arguments{get_python_interpreter(), "-c", bootstrap_script};
  std::ifstream command_line("/proc/self/cmdline");
  for (std::string argument; std::getline(command_line, argument, '\0');) arguments.push_back(argument);
  std::vector<char*> pointers(arguments.size() + 1);
  std::ranges::transform(arguments, pointers.begin(), [](std::string& argument) { return argument.data(); });
  setenv("HEADRACE_EXECUTABLE", std::filesystem::read_symlink("/proc/self/exe").c_str(), /*replace=*/1);
  execvp(pointers[0], pointers.data());
  fail(
      "the recipe's code needs Python, but {} does not start ({}); set HEADRACE_PYTHON to an interpreter "
      "that can import headrace",
      arguments[0], std::strerror(errno));
}

}  // namespace

void prepare_for_code(const ConfigNode& recipe, const CommonArguments& common_arguments,
                      const std::filesystem::path& resumed_checkpoint_directory) {
  const auto rank_info = read_rank_info_from_environment();
  if (!common_arguments.trust_code)
    require_trusted_code(recipe, resumed_checkpoint_directory, !rank_info || rank_info->rank == 0);
  if (!is_python_worker() && needs_python(recipe)) execute_python_worker();
  if (is_python_worker()) load_transform_code(recipe);
}

}  // namespace headrace
