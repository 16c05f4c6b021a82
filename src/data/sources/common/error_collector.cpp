#include "data/sources/common/error_collector.hpp"

#include <memory>

namespace headrace {
namespace {

constexpr size_t max_error_count = 1000;

thread_local std::vector<std::string>* validation_errors = nullptr;

std::string format_summary(const std::vector<std::string>& messages, bool is_complete) {
  if (messages.size() == 1) return messages.front();
  return fmt::format("{} (and {}{} more; `headrace check` lists them)", messages.front(),
                     is_complete ? "" : "at least ", messages.size() - 1);
}

}  // namespace

InputErrors::InputErrors(std::vector<std::string> messages, bool is_complete)
    : InputError(format_summary(messages, is_complete)),
      messages_(std::move(messages)),
      is_complete_(is_complete) {}

void ErrorCollector::add(std::string message) {
  messages_.push_back(std::move(message));
  if (messages_.size() >= max_error_count) throw InputErrors(messages_, false);
}

void ErrorCollector::throw_if_any() const {
  if (!messages_.empty()) throw InputErrors(messages_, true);
}

void ErrorCollector::throw_unless_validating() {
  if (validation_errors == nullptr) return throw_if_any();
  validation_errors->insert(validation_errors->end(), messages_.begin(), messages_.end());
  messages_.clear();
}

std::vector<std::string> collect_input_errors(const std::function<void()>& open_dataset) {
  std::vector<std::string> messages;
  const std::shared_ptr<void> scope_guard(validation_errors = &messages,
                                          [](void* /*messages*/) { validation_errors = nullptr; });
  try {
    open_dataset();
  } catch (const InputErrors& errors) {
    messages.insert(messages.end(), errors.messages().begin(), errors.messages().end());
    if (!errors.is_complete()) messages.emplace_back("there may be more errors; fix these first");
  } catch (const InputError& error) {
    messages.emplace_back(error.what());
  }
  return messages;
}

}  // namespace headrace
