#pragma once

#include "core/options.hpp"
#include "distributed/torch_pch.hpp"
#include "tasks/metrics.hpp"

namespace headrace {

/// Returns the cross-entropy, summed over the samples, in full precision. `labels` is int64 [N], or soft
/// labels [N, classes]. `class_weights` may be undefined.
at::Tensor summed_cross_entropy(const at::Tensor& logits, const at::Tensor& labels, double smoothing = 0,
                                const at::Tensor& class_weights = {});

/// Returns a batch's summed loss and its counts of correct top-1 and top-5 predictions, as float64 [3]. Ties
/// between logits go to the lower class index.
at::Tensor compute_classification_sums(const at::Tensor& logits, const at::Tensor& labels);

struct KnnOptions {
  int64_t neighbor_count = 20;
  double temperature = 0.07;

  static KnnOptions parse(Options& options);
};

/// Returns the weighted kNN prediction for each row of `queries`: each of the nearest rows of `bank` votes
/// with weight exp(cosine / temperature). Rows must be L2-normalized. Ties go to the first row and to the
/// lowest class. The queries are processed in chunks, which bounds memory use.
at::Tensor predict_knn_labels(const at::Tensor& queries, const at::Tensor& bank,
                              const at::Tensor& bank_labels, int64_t class_count, const KnnOptions& options);

/// Returns `rows` scaled to unit L2 norm along the last dimension.
at::Tensor l2_normalize(const at::Tensor& rows);

/// Returns the squared Frobenius norm of a^T b, for `a` and `b` of shape [..., N, D]. If N < D, it does not
/// materialize that D x D matrix.
at::Tensor compute_squared_product_norm(const at::Tensor& a, const at::Tensor& b);

}  // namespace headrace
