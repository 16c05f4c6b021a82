#include "distributed/launch/rendezvous.hpp"

#include "distributed/torch_pch.hpp"

#include <fmt/format.h>

#include <cstdlib>
#include <thread>
#include <torch/csrc/distributed/c10d/PrefixStore.hpp>
#include <torch/csrc/distributed/c10d/TCPStore.hpp>

#include "core/error.hpp"
#include "distributed/launch/failure.hpp"
#include "distributed/launch/sockets.hpp"

namespace headrace {
namespace {

using Clock = std::chrono::steady_clock;

// This timeout is effectively infinite, but its milliseconds still fit in an int.
constexpr std::chrono::days no_timeout(20);

// torchrun keeps its store across restarts, and its restart count can differ between nodes. Rank 0 therefore
// assigns the attempt ID, and responds to each rank's latest ticket with that ID.
int64_t negotiate_attempt_id(c10d::Store& store, const RankInfo& rank_info, Clock::time_point deadline) {
  const auto make_ticket_key = [](int rank) { return fmt::format("ticket/{}", rank); };
  const auto make_response_key = [](int rank, int64_t ticket) {
    return fmt::format("response/{}/{}", rank, ticket);
  };
  const auto make_joined_key = [](int64_t attempt_id) { return fmt::format("joined/{}", attempt_id); };
  if (rank_info.rank > 0) {
    const int64_t ticket = store.add(make_ticket_key(rank_info.rank), 1);
    const int64_t attempt_id = std::stoll(store.get_to_str(make_response_key(rank_info.rank, ticket)));
    store.add(make_joined_key(attempt_id), 1);
    return attempt_id;
  }
  const int64_t attempt_id = store.add("attempt", 1);
  // After the deadline, the watchdog reports the missing ranks.
  while (store.add(make_joined_key(attempt_id), 0) < rank_info.world_size - 1 && Clock::now() < deadline) {
    for (int rank = 1; rank < rank_info.world_size; ++rank) {
      store.set(make_response_key(rank, store.add(make_ticket_key(rank), 0)), std::to_string(attempt_id));
    }
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
  return attempt_id;
}

// A node's host name often resolves to loopback on that node, which its peers cannot reach.
std::string resolve_store_address(const RankInfo& rank_info) {
  std::string address = resolve_host(rank_info.master_address);
  const bool is_single_node =
      is_loopback(rank_info.master_address) || rank_info.master_address == "localhost";
  if (!is_loopback(address) || is_single_node || rank_info.launcher_hosts_store) return address;
  const char* interface_variable = std::getenv("GLOO_SOCKET_IFNAME");
  const std::string interface_names = interface_variable != nullptr ? interface_variable : "";
  const std::vector<std::string> candidates =
      list_interface_addresses(interface_names.substr(0, interface_names.find(',')));
  if (candidates.size() > 1) {
    fail_input(
        "the host {} resolves to {} on this node, which has the addresses {}; set MASTER_ADDR to the one "
        "that the other nodes can reach, or GLOO_SOCKET_IFNAME to its interface",
        rank_info.master_address, address, fmt::join(candidates, ", "));
  }
  return candidates.empty() ? address : candidates.front();
}

}  // namespace

struct Rendezvous::Connection {
  std::string address;
  c10::intrusive_ptr<c10d::Store> store;
};

Rendezvous::Rendezvous(const RankInfo& rank_info, std::chrono::milliseconds timeout) : rank_info_(rank_info) {
  // c10d logs each lost connection with a stack trace, on every rank.
  if (std::getenv("TORCH_CPP_LOG_LEVEL") == nullptr) FLAGS_caffe2_log_level = 3;

  const std::string address = resolve_store_address(rank_info);
  c10d::TCPStoreOptions options{.port = static_cast<uint16_t>(rank_info.master_port),
                                .isServer = rank_info.is_store_server(),
                                .waitWorkers = false,
                                .timeout = timeout};
  if (options.isServer) {
    // The route's source is `address` itself, unless NAT maps it to this node, as for a service address.
    options.masterListenFd =
        rank_info.listen_descriptor >= 0
            ? rank_info.listen_descriptor
            : open_listening_socket(is_loopback(address) ? address : find_source_address(address),
                                    rank_info.master_port)
                  .descriptor;
  }
  try {
    const auto store = c10::make_intrusive<c10d::TCPStore>(address, options);
    c10d::PrefixStore attempt_store("headrace", store);
    const int64_t attempt_id = rank_info.launcher_hosts_store
                                   ? negotiate_attempt_id(attempt_store, rank_info, Clock::now() + timeout)
                                   : 0;
    store->setTimeout(no_timeout);
    const std::string prefix = fmt::format("headrace/{}/{}", rank_info.job_id, attempt_id);
    connection_ =
        std::make_shared<Connection>(address, c10::make_intrusive<c10d::PrefixStore>(prefix, store));
  } catch (const c10::Error& error) {
    fail("rank {} cannot {} {}:{} ({}); check MASTER_ADDR and MASTER_PORT", rank_info.rank,
         options.isServer ? "listen on" : "reach rank 0 at", rank_info.master_address, rank_info.master_port,
         make_failure(error).message);
  }
}

Rendezvous Rendezvous::clone_connection() const {
  Rendezvous copy = *this;
  copy.connection_ = std::make_shared<Connection>(connection_->address, connection_->store->clone());
  return copy;
}

int64_t Rendezvous::add_to_counter(const std::string& key, int64_t amount) const {
  return connection_->store->add(key, amount);
}

std::string Rendezvous::find_local_address() const {
  if (rank_info_.local_world_size == rank_info_.world_size) return "127.0.0.1";
  // If the store's address is loopback on this node, use the address that another rank resolved for it.
  c10d::Store& store = *connection_->store;
  std::string target_address = connection_->address;
  store.set(fmt::format("target/{}", rank_info_.rank), target_address);
  for (int peer = 0; peer < rank_info_.world_size && is_loopback(target_address); ++peer) {
    target_address = store.get_to_str(fmt::format("target/{}", peer));
  }
  if (std::getenv("GLOO_SOCKET_IFNAME") != nullptr) return "";
  return is_loopback(target_address) ? "127.0.0.1" : find_source_address(target_address);
}

ProcessGroup Rendezvous::create_process_group() const {
  return {connection_->store,
          {.rank = rank_info_.rank,
           .world_size = rank_info_.world_size,
           .timeout = no_timeout,
           .address = find_local_address()}};
}

}  // namespace headrace
