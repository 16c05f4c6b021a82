#pragma once

#include <functional>
#include <string>
#include <vector>

#include "core/error.hpp"

namespace headrace {

/// An exception with several errors of one dataset. Its message is the first error and the number of
/// remaining ones.
class InputErrors : public InputError {
 public:
  InputErrors(std::vector<std::string> messages, bool is_complete);
  const std::vector<std::string>& messages() const { return messages_; }
  /// Returns false if collection stopped at the limit, so there may be more errors.
  bool is_complete() const { return is_complete_; }

 private:
  std::vector<std::string> messages_;
  bool is_complete_;
};

/// Collects the errors that occur while a source is opened, so that the user can fix them all at once. It is
/// not thread-safe.
class ErrorCollector {
 public:
  /// Calls `function`. If it throws InputError, records the error and returns false.
  template <class Function>
  bool try_call(const Function& function) {
    try {
      function();
      return true;
    } catch (const InputErrors& errors) {
      if (!errors.is_complete()) throw;
      for (const std::string& message : errors.messages()) add(message);
    } catch (const InputError& error) {
      add(error.what());
    }
    return false;
  }

  /// Records an error. Throws InputErrors at the 1000th, since a file in the wrong format has an error on
  /// every line.
  void add(std::string message);
  /// Throws InputErrors if any error was recorded.
  void throw_if_any() const;
  /// Behaves like `throw_if_any`, for a source that can continue with its valid samples. Inside
  /// `collect_input_errors`, it passes the errors to that call and returns instead.
  void throw_unless_validating();

 private:
  std::vector<std::string> messages_;
};

/// Calls `open_dataset`, and returns all input errors that it reports on this thread.
std::vector<std::string> collect_input_errors(const std::function<void()>& open_dataset);

}  // namespace headrace
