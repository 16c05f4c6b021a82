#pragma once

#include <chrono>
#include <cstdint>
#include <memory>
#include <string>

#include "distributed/launch/rank_info.hpp"
#include "distributed/process_group.hpp"

namespace headrace {

/// A connection to the TCPStore through which a job's ranks rendezvous. It is not thread-safe.
class Rendezvous {
 public:
  /// Connects to the store, and hosts it if `rank_info.is_store_server()`. Throws Error if `timeout` expires.
  /// Later waits have no timeout, because the watchdog can identify the stalled rank more precisely.
  Rendezvous(const RankInfo& rank_info, std::chrono::milliseconds timeout);
  /// Returns a second connection to the same store, for use by another thread.
  Rendezvous clone_connection() const;

  /// Adds `amount` to the counter `key`, which starts at 0, and returns its new value.
  int64_t add_to_counter(const std::string& key, int64_t amount) const;
  /// Waits for all ranks and connects them. It uses loopback if all ranks are on one node.
  ProcessGroup create_process_group() const;

 private:
  struct Connection;
  std::string find_local_address() const;

  RankInfo rank_info_;
  std::shared_ptr<Connection> connection_;
};

}  // namespace headrace
