// Limits how long an OpenMP thread spins before it sleeps.
//
// By default it spins for milliseconds. On a busy host, that consumes CPU time that the thread it waits for
// needs. libgomp reads GOMP_SPINCOUNT only when it is initialized, before main, so the process re-executes
// itself with that variable set, before any library's initializer has run.

#include <sys/auxv.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <string_view>

namespace {

// The C++ runtime and `environ` are not initialized yet.
void execute_with_spin_limit(int /*argument_count*/, char** arguments, char** environment) {
  size_t variable_count = 0;
  for (; environment[variable_count] != nullptr; ++variable_count) {
    const std::string_view entry = environment[variable_count];
    if (entry.starts_with("GOMP_SPINCOUNT=") || entry.starts_with("OMP_WAIT_POLICY=")) return;
  }
  auto** extended_environment = static_cast<const char**>(alloca((variable_count + 2) * sizeof(char*)));
  std::copy_n(environment, variable_count + 1, extended_environment + 1);
  extended_environment[0] = "GOMP_SPINCOUNT=5000";
  // If this fails, the process continues with the default spin count.
  execve(reinterpret_cast<const char*>(getauxval(AT_EXECFN)),  // NOLINT(performance-no-int-to-ptr)
         arguments, const_cast<char* const*>(extended_environment));
}

}  // namespace

// CMakeLists.txt references this symbol, so that the linker retains it in every executable with the commands.
extern "C" {
[[gnu::section(".preinit_array")]] auto* headrace_limit_openmp_spin = execute_with_spin_limit;
}
