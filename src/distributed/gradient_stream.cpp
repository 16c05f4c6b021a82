#include "distributed/gradient_stream.hpp"

#include <c10/core/StreamGuard.h>
#include <c10/core/impl/VirtualGuardImpl.h>
#include <c10/util/ScopeExit.h>

#include "distributed/torch_pch.hpp"

namespace headrace {
namespace {

/// Each pending entry delays the release of one layer's input and output gradient.
constexpr size_t max_pending_count = 4;

thread_local GradientStream* active_stream = nullptr;

/// The allocator caches memory for each stream, so all graphs use the same one. A process has one GPU.
c10::Stream get_side_stream(at::Device device) {
  static const c10::Stream stream =
      c10::impl::VirtualGuardImpl(device.type()).getStreamFromGlobalPool(device, /*isHighPriority=*/false);
  return stream;
}

}  // namespace

GradientStream::GradientStream(at::Device device)
    : main_stream_(c10::impl::VirtualGuardImpl(device.type()).getStream(device)),
      side_stream_(get_side_stream(device)) {
  active_stream = this;
}

GradientStream::~GradientStream() {
  // After an exception too, the stream must rejoin the graph that is being captured.
  drain_pending_work(0);
  active_stream = nullptr;
}

void GradientStream::drain_pending_work(size_t max_count) {
  for (; pending_work_.size() > max_count; pending_work_.pop_front())
    pending_work_.front().completion_event.block(main_stream_);
}

void GradientStream::enqueue(std::vector<at::Tensor> inputs, const std::function<void()>& function) {
  if (active_stream == nullptr) return function();
  GradientStream& self = *active_stream;
  self.drain_pending_work(max_pending_count - 1);
  c10::Event ready_event(self.main_stream_.device_type());
  ready_event.record(self.main_stream_);
  ready_event.block(self.side_stream_);
  PendingWork& pending_work =
      self.pending_work_.emplace_back(c10::Event(ready_event.device_type()), std::move(inputs));
  const auto completion_guard =
      c10::make_scope_exit([&] { pending_work.completion_event.record(self.side_stream_); });
  const c10::StreamGuard guard(self.side_stream_);
  function();
}

void GradientStream::join() {
  if (active_stream != nullptr) active_stream->drain_pending_work(0);
}

}  // namespace headrace
