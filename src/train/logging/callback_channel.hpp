#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "train/logging/metric_utils.hpp"

namespace headrace {

/// Sends training events over a socket to the process that started the run, which calls the Python callbacks.
class CallbackChannel {
 public:
  struct Event {
    std::string kind;
    int64_t step = 0;
    int64_t epoch = 0;
    Metrics metrics;
    std::vector<std::filesystem::path> files;
  };

  /// A negative `socket` disables the channel.
  CallbackChannel(int socket, const std::filesystem::path& run_directory)
      : socket_(socket), run_directory_(std::filesystem::absolute(run_directory)) {}

  /// Sends `event` as one line of JSON and waits for a one-byte response: "s" requests a stop, and any other
  /// byte continues. Returns false if the connection is closed.
  bool send_event(const Event& event);
  bool is_enabled() const { return socket_ >= 0; }
  bool is_stop_requested() const { return is_stop_requested_; }

 private:
  int socket_;
  std::filesystem::path run_directory_;
  bool is_stop_requested_ = false;
};

}  // namespace headrace
