#include "core/mapping_faults.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <string>
#include <tuple>

namespace headrace {
namespace {

// A node of a lock-free list. Nodes are reused and never freed, so the signal handler can traverse the list
// at any time.
struct MappingNode {
  std::atomic<bool> is_used = true;
  std::atomic<const uint8_t*> begin = nullptr;  // Written last. Null while the node describes no mapping.
  std::atomic<size_t> size = 0;
  std::string message;
  MappingNode* next = nullptr;
};

std::atomic<MappingNode*> first_node = nullptr;
std::atomic_flag is_exiting;
struct sigaction previous_action;

void handle_bus_error(int signal, siginfo_t* info, void* /*context*/) {
  const auto* address = static_cast<const uint8_t*>(info->si_addr);
  const bool is_page_fault = info->si_code > 0;
  for (const MappingNode* node = first_node; is_page_fault && node != nullptr; node = node->next) {
    const uint8_t* begin = node->begin;
    if (begin == nullptr || address < begin || address >= begin + node->size) continue;
    // Several threads may fault together, and only the first one reports.
    while (is_exiting.test_and_set()) pause();
    std::ignore = write(STDERR_FILENO, node->message.data(), node->message.size());
    _exit(2);
  }
  // A fault recurs when the instruction is retried. A signal from another process must be raised again.
  sigaction(signal, &previous_action, nullptr);
  if (!is_page_fault) std::ignore = raise(signal);
}

int install_handler() {
  struct sigaction action{};
  action.sa_sigaction = handle_bus_error;
  action.sa_flags = SA_SIGINFO;
  return sigaction(SIGBUS, &action, &previous_action);
}

MappingNode& acquire_node() {
  for (MappingNode* node = first_node; node != nullptr; node = node->next) {
    if (!node->is_used.exchange(true)) return *node;
  }
  auto* node = new MappingNode{.next = first_node};
  while (!first_node.compare_exchange_weak(node->next, node)) {
  }
  return *node;
}

}  // namespace

void register_mapping(std::span<const uint8_t> mapping, std::string_view path) {
  [[maybe_unused]] static const int status = install_handler();
  MappingNode& node = acquire_node();
  node.message = fmt::format(
      "error: {} was truncated or became unreadable while it was memory-mapped; restore the file, and do "
      "not overwrite it while it is in use\n",
      path);
  node.size = mapping.size();
  node.begin = mapping.data();
}

void unregister_mapping(std::span<const uint8_t> mapping) {
  for (MappingNode* node = first_node; node != nullptr; node = node->next) {
    if (node->begin != mapping.data()) continue;
    node->begin = nullptr;
    node->is_used = false;
    return;
  }
}

}  // namespace headrace
