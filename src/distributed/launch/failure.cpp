#include "distributed/launch/failure.hpp"

#include <unistd.h>

#include <cstdio>
#include <new>

#include "core/error.hpp"
#include "core/url.hpp"

namespace headrace {

void Failure::print() const {
  std::fputs(fmt::format("{}error: {}\n", isatty(STDERR_FILENO) != 0 ? "\r\033[K" : "", message).c_str(),
             stderr);
}

Failure make_failure(const std::exception& error) {
  if (dynamic_cast<const std::bad_alloc*>(&error) != nullptr) {
    return {1, "the host is out of memory; reduce global_batch_size or data.cache"};
  }
  const std::string message = redact_urls(error.what());
  return {dynamic_cast<const InputError*>(&error) != nullptr ? 2 : 1,
          message.substr(0, message.find("\nException raised from"))};
}

void exit_immediately(int exit_status) {
  std::fflush(stdout);
  _exit(exit_status);
}

}  // namespace headrace
