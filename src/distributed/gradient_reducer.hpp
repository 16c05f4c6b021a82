#pragma once

#include "distributed/collectives.hpp"

namespace headrace {

/// Stores all gradients in one flat tensor, and all-reduces them in buckets that overlap with the backward
/// pass. The buckets and their order depend only on the parameters, so a resumed run sums in the same order
/// as an uninterrupted one.
class GradientReducer {
 public:
  /// Each gradient starts at a multiple of this number of elements. The padding between gradients is zero.
  static constexpr int64_t block_size = 64;
  static int64_t count_blocks(const at::Tensor& parameter) {
    return (parameter.numel() + block_size - 1) / block_size;
  }

  /// Makes each parameter's gradient a view of the flat tensor. All parameters must have one dtype and
  /// device.
  GradientReducer(const std::vector<at::Tensor>& parameters, Collectives& collectives);
  GradientReducer(const GradientReducer&) = delete;
  GradientReducer& operator=(const GradientReducer&) = delete;
  ~GradientReducer();

  /// Accumulates the gradients of `loss`, multiplied by `loss_scale`. If `should_all_reduce` is true, it also
  /// sums all accumulated gradients over the ranks.
  void backward(const at::Tensor& loss, const at::Tensor& loss_scale, bool should_all_reduce);

  const at::Tensor& gradients() const { return gradients_; }
  /// Returns whether any backward pass on this rank has reached the parameter.
  bool has_received_gradient(size_t parameter_index) const { return has_received_gradient_[parameter_index]; }
  /// Returns the view of the flat tensor that covers `parameter_count` parameters from `first_parameter`.
  at::Tensor slice_gradients(size_t first_parameter, size_t parameter_count) const;

 private:
  struct Bucket {
    size_t first_parameter = 0;
    size_t parameter_count = 0;
    size_t pending_count = 0;
    c10::intrusive_ptr<c10d::Work> work;
  };
  struct GradientHook;

  void add_deferred_gradients();
  void start_ready_buckets();

  Collectives& collectives_;
  std::vector<torch::autograd::Edge> accumulators_;  ///< The autograd nodes that own the hooks.
  /// Pairs of a buffer and a gradient to add to it. On a GPU, one multi-tensor kernel adds many pairs.
  std::vector<std::pair<at::Tensor, at::Tensor>> deferred_gradients_;
  std::vector<bool> has_received_gradient_;
  std::vector<int64_t> offsets_;
  at::Tensor gradients_;
  std::vector<Bucket> buckets_;  ///< In reverse parameter order, in which the gradients become ready.
  size_t started_bucket_count_ = 0;
  bool is_reducing_ = false;
};

}  // namespace headrace
