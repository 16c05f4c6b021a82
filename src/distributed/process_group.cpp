#include "distributed/process_group.hpp"

#include "distributed/torch_pch.hpp"

#include <sched.h>

#include <numeric>
#include <torch/csrc/distributed/c10d/ProcessGroupGloo.hpp>

namespace headrace {
namespace {

void all_reduce_buffer(c10d::Backend& backend, void* data, size_t element_count, at::ScalarType dtype) {
  std::vector tensors{at::from_blob(data, {static_cast<int64_t>(element_count)}, dtype)};
  backend.allreduce(tensors)->wait();
}

/// Sets SCHED_BATCH, so that threads created in its scope do not preempt a running thread when they wake.
/// Gloo's socket thread spins on a lock that the thread which woke it may still hold. On shared cores, each
/// collective would otherwise lose a time slice and take 1 ms instead of 0.1 ms.
class BatchSchedulingGuard {
 public:
  BatchSchedulingGuard() { set_policy(SCHED_BATCH); }
  BatchSchedulingGuard(const BatchSchedulingGuard&) = delete;
  BatchSchedulingGuard& operator=(const BatchSchedulingGuard&) = delete;
  ~BatchSchedulingGuard() { set_policy(SCHED_OTHER); }

 private:
  void set_policy(int policy) const {
    const sched_param priority{};
    if (has_default_policy_) sched_setscheduler(0, policy, &priority);
  }

  bool has_default_policy_ = sched_getscheduler(0) == SCHED_OTHER;
};

}  // namespace

struct ProcessGroup::Connections {
  c10::intrusive_ptr<c10d::Store> store;
  c10::intrusive_ptr<c10d::Backend> gloo;
};

ProcessGroup::ProcessGroup(const c10::intrusive_ptr<c10d::Store>& store, const ProcessGroupOptions& options)
    : options_(options) {
  const BatchSchedulingGuard scheduling_guard;
  using Gloo = c10d::ProcessGroupGloo;
  const bool has_address = !options.address.empty();
  auto gloo_options =
      has_address ? Gloo::Options::create(options.timeout) : Gloo::Options::create_default(options.timeout);
  if (has_address) gloo_options->devices.push_back(Gloo::createDeviceForHostname(options.address));
  connections_ = std::make_shared<Connections>(
      store, c10::make_intrusive<Gloo>(store, options.rank, options.world_size, gloo_options));
}

void ProcessGroup::barrier() const { all_reduce({0}); }

std::string ProcessGroup::broadcast(const std::string& text) const {
  return all_gather(rank() == 0 ? text : "").front();
}

std::vector<std::string> ProcessGroup::all_gather(const std::string& text) const {
  if (size() == 1) return {text};
  std::vector<double> lengths(size());
  lengths[rank()] = static_cast<double>(text.size());
  lengths = all_reduce(lengths);
  std::vector<size_t> offsets(size() + 1);
  std::partial_sum(lengths.begin(), lengths.end(), offsets.begin() + 1);

  // Each rank fills its range of a zeroed buffer, so the all-reduce concatenates the strings.
  std::string joined_text(offsets.back() + 1, '\0');
  joined_text.replace(offsets[rank()], text.size(), text);
  all_reduce_buffer(*connections_->gloo, joined_text.data(), joined_text.size(), at::kByte);

  std::vector<std::string> texts(size());
  for (int peer = 0; peer < size(); ++peer) {
    texts[peer] = joined_text.substr(offsets[peer], offsets[peer + 1] - offsets[peer]);
  }
  return texts;
}

std::vector<double> ProcessGroup::all_reduce(std::vector<double> values) const {
  if (size() > 1 && !values.empty())
    all_reduce_buffer(*connections_->gloo, values.data(), values.size(), at::kDouble);
  return values;
}

c10::intrusive_ptr<c10d::Backend> ProcessGroup::get_backend() const {
  return connections_ ? connections_->gloo : nullptr;
}

c10::intrusive_ptr<c10d::Store> ProcessGroup::get_store() const {
  return connections_ ? connections_->store : nullptr;
}

}  // namespace headrace
