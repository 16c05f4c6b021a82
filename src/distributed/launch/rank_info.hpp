#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace headrace {

/// The rank and world size of one process, and the rendezvous address of its job.
struct RankInfo {
  int rank = 0;
  int world_size = 1;
  int local_rank = 0;  ///< The index among the ranks of this node.
  int local_world_size = 1;

  std::string master_address = "127.0.0.1";  ///< The host of the TCPStore.
  int master_port = 0;
  bool launcher_hosts_store = false;  ///< If false, rank 0 hosts the store.
  /// A socket that is already bound to `master_port`, on which rank 0 hosts the store, or -1.
  int listen_descriptor = -1;
  std::string job_id;  ///< Separates two jobs that connect to the same store.

  bool is_store_server() const { return rank == 0 && !launcher_hosts_store; }
};

/// Returns the RankInfo from the environment variables of torchrun, mpirun or Slurm, or nullopt if they
/// describe a single process. Throws InputError for invalid values.
std::optional<RankInfo> read_rank_info_from_environment();

/// Returns the first host name in a Slurm node list, such as "gpu03" for "gpu[03-05,09],login".
std::string parse_first_host(std::string_view node_list);

}  // namespace headrace
