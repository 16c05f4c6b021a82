#pragma once

#include <c10/core/Event.h>

#include <deque>

#include "distributed/torch_pch.hpp"

namespace headrace {

/// A side GPU stream for weight gradients. No later layer of the backward pass depends on them, so they can
/// use the multiprocessors that its other kernels leave idle. An instance is active on the thread that
/// constructed it.
class GradientStream {
 public:
  explicit GradientStream(at::Device device);
  GradientStream(const GradientStream&) = delete;
  GradientStream& operator=(const GradientStream&) = delete;
  ~GradientStream();

  /// Runs `function` after all work that is queued on the current stream. It runs on the active
  /// GradientStream if there is one, and otherwise on the current stream. `inputs` stay alive until it has
  /// read them.
  static void enqueue(std::vector<at::Tensor> inputs, const std::function<void()>& function);
  /// Makes the current stream wait for all work of the active GradientStream, if there is one.
  static void join();

 private:
  struct PendingWork {
    c10::Event completion_event;
    std::vector<at::Tensor> inputs;
  };

  /// Makes the main stream wait for the oldest entries, until at most `max_count` are pending.
  void drain_pending_work(size_t max_count);

  c10::Stream main_stream_;
  c10::Stream side_stream_;
  std::deque<PendingWork> pending_work_;
};

}  // namespace headrace
