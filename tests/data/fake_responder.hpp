#pragma once

#include <thread>

#include "data/loader_utils.hpp"
#include "data/transforms/external_transform.hpp"

namespace headrace::testing {

/// Serves a RequestQueue from background threads, as the Python bindings do.
class FakeResponder {
 public:
  explicit FakeResponder(const std::function<OwnedSample(RequestQueue::Request&)>& handler) {
    for (std::jthread& thread : threads_) {
      thread = std::jthread([this, handler] {
        while (queue->wait_for_requests()) {
          for (const auto& request : queue->pop_requests(3)) queue->set_result(*request, handler(*request));
        }
      });
    }
  }
  FakeResponder(const FakeResponder&) = delete;
  FakeResponder& operator=(const FakeResponder&) = delete;
  ~FakeResponder() { queue->close(); }

  /// Returns the YAML of a transform that these threads run.
  std::string get_transform_yaml() const {
    return fmt::format("{{function: {}}}", register_user_function(function_));
  }

  const std::shared_ptr<RequestQueue> queue = std::make_shared<RequestQueue>();

 private:
  std::shared_ptr<const UserFunction> function_ = std::make_shared<UserFunction>(UserFunction{queue});
  std::array<std::jthread, 2> threads_;
};

inline OwnedSample invert_image(RequestQueue::Request& request) {
  for (uint8_t& intensity : request.input.image.bytes) intensity = 255 - intensity;
  return std::move(request.input);
}

}  // namespace headrace::testing
