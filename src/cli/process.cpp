#include "cli/process.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <cstdio>
#include <cstring>

#include "core/error.hpp"
#include "core/file_io.hpp"
#include "distributed/launch/signals.hpp"

namespace headrace {
namespace {

void clean_up_and_terminate(int signal) {
  remove_partial_files();
  std::signal(signal, SIG_DFL);
  std::raise(signal);
}

}  // namespace

void reserve_standard_descriptors() {
  for (const int descriptor : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    // `open` returns the lowest free descriptor, which is this one.
    if (fcntl(descriptor, F_GETFD) < 0) open("/dev/null", descriptor == STDERR_FILENO ? O_WRONLY : O_RDONLY);
  }
}

void install_cleanup_handlers() {
  for (const int signal : stop_signals) {
    struct sigaction action{};
    if (sigaction(signal, nullptr, &action) == 0 && action.sa_handler == SIG_DFL)
      std::signal(signal, clean_up_and_terminate);
  }
}

void flush_standard_output() {
  if (std::fflush(stdout) != 0) fail("standard output cannot be written ({})", std::strerror(errno));
  if (std::ferror(stdout) != 0) fail("standard output cannot be written");
}

}  // namespace headrace
