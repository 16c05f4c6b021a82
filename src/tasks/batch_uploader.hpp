#pragma once

#include <c10/core/Event.h>

#include <deque>

#include "data/loader/loader.hpp"
#include "tasks/task.hpp"

namespace headrace {

/// Converts the loader's batches to tensors, and keeps each batch alive until the device has read it.
class BatchUploader {
 public:
  /// `dtype` is the dtype of `Inputs::views`.
  BatchUploader(at::Device device, at::ScalarType dtype) : device_(device), dtype_(dtype) {}

  at::Device device() const { return device_; }
  /// Sets the device, layout and dtype in `loader_options`, so that batches need no conversion.
  void configure_loader(LoaderOptions& loader_options) const;

  /// Calls `callback` with the batch's tensors, which are valid for the device work that it enqueues on the
  /// current stream. Blocks if the host is more than two calls ahead of the device.
  void upload_batch(const Batch& batch, const std::function<void(const Inputs&)>& callback);
  /// Works like `upload_batch`, but passes the batch's `rows`, which may repeat, as a complete global batch.
  void upload_rows(const Batch& batch, const std::vector<int64_t>& rows,
                   const std::function<void(const Inputs&)>& callback);
  /// Returns a view of one of a batch's arrays, or an asynchronous copy of it on the device.
  at::Tensor upload_array(const Array& array) const;
  /// Pads the result of `Task::targets` and uploads it, as `Inputs::targets`. This is a collective operation:
  /// all ranks of `process_group` pad to the same row count.
  at::Tensor upload_targets(const at::Tensor& targets, const ProcessGroup& process_group) const;
  /// Waits for all work on the current stream.
  void synchronize();

 private:
  at::Device device_;
  at::ScalarType dtype_;
  std::deque<std::pair<Batch, c10::Event>> in_flight_batches_;
};

}  // namespace headrace
