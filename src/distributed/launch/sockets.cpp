#include "distributed/launch/sockets.hpp"

#include <arpa/inet.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <netdb.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <cstring>
#include <memory>

#include "core/error.hpp"

namespace headrace {
namespace {

using AddressInfoPtr = std::unique_ptr<addrinfo, decltype(&freeaddrinfo)>;

// A route lookup needs a port, but its value does not matter.
AddressInfoPtr get_address_info(const std::string& host, int port = 9) {
  const addrinfo hints{.ai_socktype = SOCK_DGRAM};
  addrinfo* address_info = nullptr;
  const int error = getaddrinfo(host.c_str(), std::to_string(port).c_str(), &hints, &address_info);
  if (error != 0) fail_input("the host {} is unknown ({}); check MASTER_ADDR", host, gai_strerror(error));
  return {address_info, freeaddrinfo};
}

std::string format_address(const sockaddr* address, socklen_t length) {
  std::array<char, NI_MAXHOST> text{};
  getnameinfo(address, length, text.data(), text.size(), nullptr, 0, NI_NUMERICHOST);
  return text.data();
}

}  // namespace

ListeningSocket open_listening_socket(const std::string& address, int port) {
  const AddressInfoPtr address_info = get_address_info(address, port);
  socklen_t length = address_info->ai_addrlen;
  const int descriptor = socket(address_info->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
  const int reuse_address = 1;
  if (descriptor < 0 ||
      setsockopt(descriptor, SOL_SOCKET, SO_REUSEADDR, &reuse_address, sizeof reuse_address) != 0 ||
      bind(descriptor, address_info->ai_addr, length) != 0 || listen(descriptor, SOMAXCONN) != 0 ||
      getsockname(descriptor, address_info->ai_addr, &length) != 0) {
    fail("cannot listen on {}:{} ({}){}", address, port, std::strerror(errno),
         port == 0 ? "" : "; set MASTER_PORT to a free port");
  }
  // The port has the same offset in IPv4 and IPv6 addresses.
  return {descriptor, ntohs(reinterpret_cast<const sockaddr_in*>(address_info->ai_addr)->sin_port)};
}

std::vector<std::string> list_interface_addresses(const std::string& interface_name) {
  ifaddrs* interface_list = nullptr;
  if (getifaddrs(&interface_list) != 0) fail("cannot list the network interfaces ({})", std::strerror(errno));
  const std::unique_ptr<ifaddrs, decltype(&freeifaddrs)> interface_list_guard(interface_list, freeifaddrs);
  std::vector<std::string> addresses;
  for (const ifaddrs* entry = interface_list; entry != nullptr; entry = entry->ifa_next) {
    if (entry->ifa_addr == nullptr || entry->ifa_addr->sa_family != AF_INET) continue;
    if (interface_name.empty() ? (entry->ifa_flags & (IFF_UP | IFF_LOOPBACK)) == IFF_UP
                               : interface_name == entry->ifa_name)
      addresses.push_back(format_address(entry->ifa_addr, sizeof(sockaddr_in)));
  }
  return addresses;
}

std::string resolve_host(const std::string& host) {
  const AddressInfoPtr address_info = get_address_info(host);
  // Prefer IPv4, so that all nodes select the same address.
  for (const addrinfo* entry = address_info.get(); entry != nullptr; entry = entry->ai_next) {
    if (entry->ai_family == AF_INET) return format_address(entry->ai_addr, entry->ai_addrlen);
  }
  return format_address(address_info->ai_addr, address_info->ai_addrlen);
}

bool is_loopback(const std::string& address) { return address.starts_with("127.") || address == "::1"; }

std::string find_source_address(const std::string& destination) {
  const AddressInfoPtr address_info = get_address_info(destination);
  sockaddr_storage local_address{};
  auto* generic_address = reinterpret_cast<sockaddr*>(&local_address);
  socklen_t length = sizeof local_address;
  const int descriptor = socket(address_info->ai_family, SOCK_DGRAM | SOCK_CLOEXEC, 0);
  const bool has_route = descriptor >= 0 &&
                         connect(descriptor, address_info->ai_addr, address_info->ai_addrlen) == 0 &&
                         getsockname(descriptor, generic_address, &length) == 0;
  const int error_number = errno;
  close(descriptor);
  if (!has_route)
    fail("there is no route to {} ({}); check MASTER_ADDR", destination, std::strerror(error_number));
  return format_address(generic_address, length);
}

}  // namespace headrace
