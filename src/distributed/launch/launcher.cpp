#include "distributed/launch/launcher.hpp"

#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <vector>

#include "core/error.hpp"
#include "distributed/launch/failure.hpp"
#include "distributed/launch/signals.hpp"
#include "distributed/launch/sockets.hpp"

namespace headrace {
namespace {

pid_t (*fork_process)() = fork;

pid_t spawn_process(const std::function<int()>& body) {
  // waitpid fails while SIGCHLD is ignored, and a process may inherit that disposition.
  std::signal(SIGCHLD, SIG_DFL);
  const pid_t parent_pid = getpid();
  const pid_t child_pid = fork_process();
  if (child_pid < 0) fail("cannot start a process ({}); reduce --nproc", std::strerror(errno));
  if (child_pid > 0) return child_pid;
  set_parent_death_signal(parent_pid, SIGKILL);
  try {
    exit_immediately(body());
  } catch (const std::exception& error) {
    const Failure failure = make_failure(error);
    failure.print();
    exit_immediately(failure.exit_status);
  }
}

// Owns the running rank processes. The destructor kills them.
class ChildProcesses {
 public:
  ChildProcesses() = default;
  ChildProcesses(const ChildProcesses&) = delete;
  ChildProcesses& operator=(const ChildProcesses&) = delete;
  ~ChildProcesses() {
    send_signal(SIGKILL);
    for (const Child& child : processes_) waitpid(child.pid, nullptr, 0);
  }

  void add_process(pid_t pid) { processes_.push_back({static_cast<int>(processes_.size()), pid}); }

  int wait_for_first_exit(const sigset_t& signals) {
    while (true) {
      // A thread of a Python dataset receives the signals that arrive while this thread is not waiting.
      const timespec poll_interval{.tv_sec = 1};
      int signal = sigtimedwait(&signals, nullptr, &poll_interval);
      if (signal < 0 && forwarded_signal_ == 0) signal = get_stop_signal();
      if (signal > 0 && signal != SIGCHLD) {
        forwarded_signal_ = signal;
        send_signal(signal);
      }
      if (const auto status = reap_exited_process()) return *status;
    }
  }

 private:
  struct Child {
    int rank;
    pid_t pid;
  };

  void send_signal(int signal) const {
    for (const Child& child : processes_) kill(child.pid, signal);
  }

  std::optional<int> reap_exited_process() {
    for (size_t i = 0; i < processes_.size(); ++i) {
      const Child child = processes_[i];
      int wait_status = 0;
      if (waitpid(child.pid, &wait_status, WNOHANG) != child.pid) continue;
      processes_.erase(processes_.begin() + static_cast<ptrdiff_t>(i));
      if (WIFEXITED(wait_status)) return WEXITSTATUS(wait_status);
      if (WTERMSIG(wait_status) == forwarded_signal_) return 128 + forwarded_signal_;
      fail("rank {} was killed by {}{}", child.rank, get_signal_name(WTERMSIG(wait_status)),
           WTERMSIG(wait_status) == SIGKILL ? ", possibly because the host ran out of memory" : "");
    }
    return {};
  }

  std::vector<Child> processes_;
  int forwarded_signal_ = 0;
};

}  // namespace

void set_fork_function(pid_t (*fork_function)()) { fork_process = fork_function; }

int launch_ranks(int world_size, const std::function<int(const RankInfo&)>& rank_main) {
  sigset_t signals;
  sigset_t previous_mask;
  sigemptyset(&signals);
  sigaddset(&signals, SIGCHLD);
  for (const int signal : stop_signals) {
    if (!is_signal_ignored(signal)) sigaddset(&signals, signal);
  }
  sigprocmask(SIG_BLOCK, &signals, &previous_mask);

  // The loader reads this variable to divide the node's memory among the ranks.
  setenv("LOCAL_WORLD_SIZE", std::to_string(world_size).c_str(), 1);
  const ListeningSocket listening_socket = open_listening_socket("127.0.0.1", 0);
  ChildProcesses children;
  for (int index = 0; index < world_size; ++index) {
    children.add_process(spawn_process([&] {
      sigprocmask(SIG_SETMASK, &previous_mask, nullptr);
      if (index > 0) close(listening_socket.descriptor);
      return rank_main({.rank = index,
                        .world_size = world_size,
                        .local_rank = index,
                        .local_world_size = world_size,
                        .master_port = listening_socket.port,
                        .listen_descriptor = index == 0 ? listening_socket.descriptor : -1});
    }));
  }
  close(listening_socket.descriptor);
  return children.wait_for_first_exit(signals);
}

int run_in_child_process(const std::function<int()>& function) {
  struct ChildResult {
    int value;
    int exit_status;
    std::array<char, 4000> message;
  };
  void* shared_memory =
      mmap(nullptr, sizeof(ChildResult), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (shared_memory == MAP_FAILED) throw std::bad_alloc();
  const pid_t child_pid = spawn_process([&function, result = static_cast<ChildResult*>(shared_memory)] {
    try {
      result->value = function();
    } catch (const std::exception& error) {
      const Failure failure = make_failure(error);
      result->exit_status = failure.exit_status;
      failure.message.copy(result->message.data(), result->message.size() - 1);
    }
    return 0;
  });
  int wait_status = 0;
  waitpid(child_pid, &wait_status, 0);
  const ChildResult result = *static_cast<ChildResult*>(shared_memory);
  munmap(shared_memory, sizeof(ChildResult));
  if (WIFSIGNALED(wait_status))
    fail("the device query subprocess was killed by {}", get_signal_name(WTERMSIG(wait_status)));
  if (result.exit_status == 2) throw InputError(result.message.data());
  if (result.exit_status != 0) throw Error(result.message.data());
  return result.value;
}

}  // namespace headrace
