#include "train/logging/callback_channel.hpp"

#include <sys/socket.h>

#include "train/logging/metrics_json.hpp"

namespace headrace {

bool CallbackChannel::send_event(const Event& event) {
  if (socket_ < 0) return false;
  std::vector<std::string> files;
  files.reserve(event.files.size());
  for (const std::filesystem::path& file : event.files) files.push_back((run_directory_ / file).string());
  const std::string line = dump_json({{"kind", event.kind},
                                      {"run", run_directory_.string()},
                                      {"step", event.step},
                                      {"epoch", event.epoch},
                                      {"metrics", make_metrics_json(event.metrics)},
                                      {"files", files}}) +
                           "\n";
  for (std::string_view remaining_text = line; !remaining_text.empty();) {
    const ssize_t sent_bytes = send(socket_, remaining_text.data(), remaining_text.size(), MSG_NOSIGNAL);
    if (sent_bytes < 0 && errno != EINTR) return false;
    if (sent_bytes > 0) remaining_text.remove_prefix(sent_bytes);
  }
  char response = 0;
  while (recv(socket_, &response, 1, 0) < 0 && errno == EINTR) {
  }
  is_stop_requested_ = is_stop_requested_ || response == 's';
  return response != 0;
}

}  // namespace headrace
