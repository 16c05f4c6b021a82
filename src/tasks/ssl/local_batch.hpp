#pragma once

#include "tasks/task.hpp"

namespace headrace::ssl {

/// This rank's slice of the global batch, with the collectives that its loss needs. Autocast is disabled
/// during its lifetime. Tensors are [views, N, D] unless a method states otherwise.
class LocalBatch {
 public:
  LocalBatch(const Inputs& inputs, Collectives& collectives)
      : inputs(inputs),
        recorded_batch_size(inputs.views[0].size(0)),
        global_size(inputs.global_size),
        collectives_(collectives) {}

  /// Returns the samples of all ranks. It is differentiable.
  at::Tensor all_gather(const at::Tensor& local_tensor) const {
    return collectives_.all_gather(local_tensor, 1, inputs.offset, global_size);
  }
  /// Returns this rank's samples of `global_tensor`.
  at::Tensor select_local(const at::Tensor& global_tensor) const {
    return global_tensor.narrow(1, inputs.offset, recorded_batch_size);
  }
  /// Returns the sum over all ranks of a tensor of any shape.
  at::Tensor all_reduce(const at::Tensor& local_tensor) const {
    return collectives_.all_reduce(local_tensor);
  }
  /// Returns this rank's contribution to a value that is identical on all ranks.
  at::Tensor scale_by_batch_fraction(const at::Tensor& global_value) const {
    return global_value * (static_cast<double>(recorded_batch_size) / static_cast<double>(global_size));
  }

  /// Returns `Inputs::targets` without its padding, if it has one row per sample.
  at::Tensor get_sample_targets() const { return inputs.targets.narrow(0, 0, recorded_batch_size); }

  template <class Function>
  auto run_with_autocast(const Function& function) const {
    const c10::impl::ForceDispatchKeyGuard dispatch_key_guard(saved_dispatch_keys_);
    return function();
  }
  /// Returns `tensor` in float32, or unchanged if it is float64.
  at::Tensor to_full_precision(const at::Tensor& tensor) const { return no_autocast_(tensor); }
  /// Runs `head` under autocast, and returns its output in full precision. All views share its batch-norm
  /// statistics.
  at::Tensor forward_head(const Mlp& head, const at::Tensor& input) const;

  /// Returns the mean of -cos(a, b) over both pairings of two views.
  at::Tensor compute_negative_cosine(const at::Tensor& a, const at::Tensor& b) const;
  /// Returns the mean InfoNCE loss of `queries`. The positive of a query is the key of its sample's other
  /// view, and the negatives are the other `keys` of that view in the global batch. Rows must be
  /// L2-normalized.
  at::Tensor compute_info_nce(const at::Tensor& queries, const at::Tensor& keys, double temperature) const;
  /// Returns the mean cross-entropy of `logits` against the `targets` of two views, over all pairs of
  /// different views.
  at::Tensor compute_cross_view_entropy(const at::Tensor& targets, const at::Tensor& logits) const;

  /// The cosine similarities of two views' local embeddings to those of the global batch.
  /// The matrices are [2 * local_size, 2 * global_size].
  struct SimilarityMatrix {
    at::Tensor cosines;
    at::Tensor self_mask;         ///< bool: true where an embedding is compared with itself.
    at::Tensor positive_indices;  ///< int64 [2 * local_size]: the column of the sample's other view.
  };
  SimilarityMatrix compute_similarities(const at::Tensor& embeddings) const;

  const Inputs& inputs;
  const int64_t recorded_batch_size;
  const int64_t global_size;

 private:
  Collectives& collectives_;
  c10::impl::LocalDispatchKeySet saved_dispatch_keys_ = c10::impl::tls_local_dispatch_key_set();
  NoAutocastGuard no_autocast_;
};

}  // namespace headrace::ssl
