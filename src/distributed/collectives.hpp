#pragma once

#include "distributed/process_group.hpp"
#include "distributed/torch_pch.hpp"

namespace headrace {

/// Runs collective operations on tensors. Every rank must make the same calls in the same order, with the
/// same shapes. Results are bitwise identical on all ranks, and across runs with the same world size. This
/// class is not thread-safe.
class Collectives {
 public:
  /// A null `backend` selects single-process mode.
  explicit Collectives(c10::intrusive_ptr<c10d::Backend> backend = {}) : backend_(std::move(backend)) {}

  bool is_single_process() const { return !backend_; }

  /// Starts an in-place sum all-reduce of a contiguous tensor. Do not access `tensor` until `wait` returns.
  c10::intrusive_ptr<c10d::Work> all_reduce_async(const at::Tensor& tensor);
  /// Waits for `work` to complete. With NCCL, the current stream waits instead of the host.
  void wait(c10d::Work& work);
  /// Sums a contiguous `tensor` over all ranks, in place. It is not differentiable.
  void all_reduce_in_place(const at::Tensor& tensor);

  /// Returns the differentiable sum of `tensor` over all ranks. The backward pass assumes that the global
  /// loss is the sum of all ranks' losses.
  at::Tensor all_reduce(const at::Tensor& tensor);
  /// Concatenates the ranks' slices along `axis`, differentiably. This rank's `slice` starts at `offset` in a
  /// result of length `global_size`. Slices may differ in length or be empty.
  at::Tensor all_gather(const at::Tensor& slice, int64_t axis, int64_t offset, int64_t global_size);

  /// Returns the cumulative time spent in `wait`.
  double get_wait_seconds() const { return wait_time_.count(); }

 private:
  c10::intrusive_ptr<c10d::Backend> backend_;
  std::chrono::duration<double> wait_time_{};
};

/// Stores a C++ value in an autograd context, from the forward pass until the backward pass.
template <class T>
struct SavedValue : torch::CustomClassHolder {
  explicit SavedValue(T value) : value(std::move(value)) {}

  static void save(torch::autograd::AutogradContext* context, T value) {
    context->saved_data["saved_value"] =
        c10::IValue::make_capsule(c10::make_intrusive<SavedValue>(std::move(value)));
  }
  static T& load(torch::autograd::AutogradContext* context) {
    return static_cast<SavedValue*>(context->saved_data["saved_value"].toCapsule().get())->value;
  }

  T value;
};

}  // namespace headrace
