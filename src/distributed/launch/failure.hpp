#pragma once

#include <exception>
#include <string>

namespace headrace {

/// The error that terminates a process.
struct Failure {
  int exit_status = 1;  ///< 2 indicates invalid input.
  std::string message;

  /// Writes `message` to standard error, overwriting an unfinished progress bar if there is one.
  void print() const;
};

/// Converts `error` to a Failure, without the stack trace that LibTorch appends to its messages.
Failure make_failure(const std::exception& error);

/// Terminates the process without waiting for its other threads.
[[noreturn]] void exit_immediately(int exit_status);

}  // namespace headrace
