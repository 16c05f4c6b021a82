#pragma once

#include <sys/types.h>

#include <array>
#include <csignal>
#include <string>

namespace headrace {

inline constexpr std::array stop_signals{SIGINT, SIGTERM, SIGUSR1, SIGHUP};

/// Installs handlers that only record a stop signal. A second SIGINT, at least one second after the first,
/// terminates the process.
void install_stop_signal_handlers();
/// Returns the most recent stop signal, or 0 if none was received.
int get_stop_signal();

/// Returns whether `signal` is SIGHUP and this process was started with it ignored, as by nohup.
bool is_signal_ignored(int signal);

/// Makes this process receive `signal` when `parent_pid` exits, or immediately if it has already exited.
void set_parent_death_signal(pid_t parent_pid, int signal);

/// Returns the name of `signal`, such as "SIGTERM".
std::string get_signal_name(int signal);

}  // namespace headrace
