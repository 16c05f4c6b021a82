#pragma once

#include <c10/util/intrusive_ptr.h>

#include <chrono>
#include <memory>
#include <string>
#include <vector>

namespace c10d {
class Backend;
class Store;
}  // namespace c10d

namespace headrace {

struct ProcessGroupOptions {
  int rank = 0;
  int world_size = 1;
  std::chrono::milliseconds timeout = std::chrono::minutes(10);  ///< The timeout of one collective.
  /// The local address to listen on. If it is empty, Gloo uses GLOO_SOCKET_IFNAME or the host name.
  std::string address = "127.0.0.1";
};

/// A Gloo process group with all ranks of one run. Every rank must make the same calls in the same order. A
/// call throws if a peer has disconnected or the timeout expires. Copies share the connections.
class ProcessGroup {
 public:
  /// Creates a single-process group, which opens no socket.
  ProcessGroup() = default;
  /// Blocks until all ranks have connected.
  ProcessGroup(const c10::intrusive_ptr<c10d::Store>& store, const ProcessGroupOptions& options);

  int rank() const { return options_.rank; }
  int size() const { return options_.world_size; }
  const ProcessGroupOptions& options() const { return options_; }

  void barrier() const;
  /// Returns the `text` of rank 0.
  std::string broadcast(const std::string& text) const;
  /// Returns the `text` of every rank, indexed by rank.
  std::vector<std::string> all_gather(const std::string& text) const;
  /// Returns the elementwise sum of `values` over all ranks. It is bitwise identical on all ranks.
  std::vector<double> all_reduce(std::vector<double> values) const;

  /// Returns the Gloo backend, or null for a single-process group.
  c10::intrusive_ptr<c10d::Backend> get_backend() const;
  /// Returns the rendezvous store, or null for a single-process group.
  c10::intrusive_ptr<c10d::Store> get_store() const;

 private:
  struct Connections;

  ProcessGroupOptions options_;
  std::shared_ptr<Connections> connections_;
};

}  // namespace headrace
