#include "data/remote/client.hpp"

#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cstring>

#include "core/error.hpp"
#include "core/interrupt_scope.hpp"
#include "core/json.hpp"
#include "core/url.hpp"
#include "data/external/python_process.hpp"
#include "data/remote/transfer_progress.hpp"

namespace headrace::remote {
namespace {

[[noreturn]] void throw_service_ended() {
  fail(
      "the process that accesses remote files has ended; check that {} can import headrace, or set "
      "HEADRACE_PYTHON",
      get_python_interpreter());
}

// The socket of one request. Closing it cancels the request.
class Connection {
 public:
  explicit Connection(int service_socket) {
    std::array<int, 2> sockets{};
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, sockets.data()) != 0)
      fail("cannot create a socket for a remote file ({})", std::strerror(errno));
    socket_ = sockets[0];
    char byte = 0;
    iovec payload{&byte, 1};
    alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(int))> control{};
    const msghdr message{.msg_iov = &payload,
                         .msg_iovlen = 1,
                         .msg_control = control.data(),
                         .msg_controllen = control.size()};
    cmsghdr* header = CMSG_FIRSTHDR(&message);
    *header = {.cmsg_len = CMSG_LEN(sizeof(int)), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
    std::memcpy(CMSG_DATA(header), &sockets[1], sizeof(int));
    // After a failure, the socket has no peer, which the next call reports.
    TEMP_FAILURE_RETRY(sendmsg(service_socket, &message, MSG_NOSIGNAL));
    close(sockets[1]);
  }
  Connection(const Connection&) = delete;
  Connection& operator=(const Connection&) = delete;
  ~Connection() {
    shutdown(socket_, SHUT_RDWR);
    close(socket_);
  }

  void send_text(std::string_view text) const {
    while (!text.empty()) {
      const ssize_t sent_bytes = TEMP_FAILURE_RETRY(send(socket_, text.data(), text.size(), MSG_NOSIGNAL));
      if (sent_bytes < 0) throw_service_ended();
      text.remove_prefix(sent_bytes);
    }
  }

  std::string receive_line() {
    size_t end = buffer_.find('\n');
    while (end == std::string::npos) {
      std::array<uint8_t, 16384> chunk{};
      const size_t previous_size = buffer_.size();
      buffer_.append(chunk.begin(), chunk.begin() + receive_some(chunk));
      end = buffer_.find('\n', previous_size);
    }
    std::string line = buffer_.substr(0, end);
    buffer_.erase(0, end + 1);
    return line;
  }

  void receive_bytes(std::span<uint8_t> output) const {
    output = output.subspan(buffer_.copy(reinterpret_cast<char*>(output.data()), output.size()));
    while (!output.empty()) output = output.subspan(receive_some(output));
  }

 private:
  ssize_t receive_some(std::span<uint8_t> output) const {
    pollfd request{.fd = socket_, .events = POLLIN};
    do {
      InterruptScope::poll();
    } while (poll(&request, 1, InterruptScope::poll_interval.count()) <= 0);
    const ssize_t received_bytes = TEMP_FAILURE_RETRY(recv(socket_, output.data(), output.size(), 0));
    if (received_bytes <= 0) throw_service_ended();
    return received_bytes;
  }

  int socket_;
  std::string buffer_;
};

}  // namespace

Client::Client() : service_("_remote.service", "", "a URL") {}

nlohmann::json Client::call_operation(const std::string& name, const nlohmann::json& arguments,
                                      const ProgressCallback& on_progress, std::span<uint8_t> output) const {
  Connection connection(service_.socket());
  connection.send_text(dump_json({{"operation", name}, {"arguments", arguments}}) + "\n");
  for (;;) {
    nlohmann::json response = nlohmann::json::parse(connection.receive_line());
    report_transfer_activity();
    if (response.contains("result")) {
      connection.receive_bytes(output);
      return std::move(response["result"]);
    }
    if (response.contains("error")) {
      const std::string message = redact_urls(response["error"].get<std::string>());
      if (response["is_input_error"]) throw InputError(message);
      throw Error(message);
    }
    if (on_progress) on_progress(response["byte_count"]);
  }
}

}  // namespace headrace::remote
