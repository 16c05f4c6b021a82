#pragma once

#include <string>
#include <vector>

namespace headrace {

// Addresses are numeric, as in "10.0.0.2". All functions throw Error, or InputError for an unknown host.

struct ListeningSocket {
  int descriptor = -1;
  int port = 0;
};

/// Listens on a local address. A `port` of 0 selects a free port, which is reserved while the socket is open.
ListeningSocket open_listening_socket(const std::string& address, int port);

/// Returns the IPv4 addresses of the interfaces that are up, other than loopback. A non-empty
/// `interface_name` selects one interface.
std::vector<std::string> list_interface_addresses(const std::string& interface_name);

/// Returns the numeric address of `host`, which is IPv4 if the host has such an address.
std::string resolve_host(const std::string& host);
bool is_loopback(const std::string& address);
/// Returns the local source address of the route to `destination`. It sends no packets.
std::string find_source_address(const std::string& destination);

}  // namespace headrace
