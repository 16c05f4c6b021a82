#include "tasks/common/classification_ops.hpp"

#include "distributed/torch_pch.hpp"
#include "nn/layers/layers.hpp"

namespace headrace {
namespace {

/// The maximum number of similarities that kNN stores at once.
constexpr int64_t max_chunk_elements = int64_t{1} << 25;

/// The number of candidates beyond the k nearest, so that most ties are resolved among the candidates.
constexpr int64_t extra_candidate_count = 32;

/// Returns the columns of each row's `count` largest values, given the `count`-th largest in `thresholds`. Of
/// the values that equal the threshold, those in the lowest columns are selected. It takes linear time in the
/// row length.
at::Tensor select_by_threshold(const at::Tensor& rows, const at::Tensor& thresholds, int64_t count) {
  const int64_t column_count = rows.size(1);
  const at::Tensor priorities = at::arange(column_count, 0, -1, rows.options().dtype(at::kInt));
  const at::Tensor keys = at::where(rows == thresholds, priorities, 0);
  return std::get<1>(keys.masked_fill_(rows > thresholds, column_count + 1).topk(count, 1));
}

/// Returns the `count` largest values of each row, and their columns. Ties go to the lower column.
std::pair<at::Tensor, at::Tensor> find_nearest(const at::Tensor& similarities, int64_t count) {
  const auto [values, candidates] =
      similarities.topk(std::min(count + extra_candidate_count, similarities.size(1)), 1);
  // topk orders equal values arbitrarily.
  const at::Tensor sorted_candidates = std::get<0>(candidates.sort(1));
  const at::Tensor order =
      similarities.gather(1, sorted_candidates).argsort(/*stable=*/true, 1, /*descending=*/true);
  const at::Tensor columns = sorted_candidates.gather(1, order.narrow(1, 0, count));

  // In these rows, values that equal the threshold may also lie outside the candidates.
  const at::Tensor thresholds = values.narrow(1, count - 1, 1);
  const at::Tensor tied_rows = (thresholds.squeeze(1) == values.select(1, -1)).nonzero().squeeze(1);
  columns.index_copy_(0, tied_rows,
                      select_by_threshold(similarities.index_select(0, tied_rows),
                                          thresholds.index_select(0, tied_rows), count));
  return {similarities.gather(1, columns), columns};
}

}  // namespace

at::Tensor summed_cross_entropy(const at::Tensor& logits, const at::Tensor& labels, double smoothing,
                                const at::Tensor& class_weights) {
  const NoAutocastGuard no_autocast;
  const at::Tensor float_logits = no_autocast(logits);
  const at::Tensor target = labels.is_floating_point() ? labels.to(float_logits.scalar_type()) : labels;
  return at::cross_entropy_loss(float_logits, target, class_weights, at::Reduction::Sum,
                                /*ignore_index=*/-100, smoothing);
}

at::Tensor compute_classification_sums(const at::Tensor& logits, const at::Tensor& labels) {
  const at::Tensor label_column = labels.unsqueeze(1);
  const at::Tensor target_logits = logits.gather(1, label_column);
  const at::Tensor is_lower_class = at::arange(logits.size(1), labels.options()) < label_column;
  const at::Tensor target_ranks =
      at::where(is_lower_class, logits < target_logits, logits <= target_logits).logical_not().sum(1);
  return at::stack({summed_cross_entropy(logits, labels).to(at::kDouble), (target_ranks < 1).sum(at::kDouble),
                    (target_ranks < 5).sum(at::kDouble)});
}

KnnOptions KnnOptions::parse(Options& options) {
  return {options.get<int>("knn_k", 20, "the number of nearest neighbors that vote", {1}),
          options.get<double>("knn_temperature", 0.07,
                              "weights each neighbor's vote by exp(cosine / temperature)", {1e-6})};
}

at::Tensor predict_knn_labels(const at::Tensor& queries, const at::Tensor& bank,
                              const at::Tensor& bank_labels, int64_t class_count, const KnnOptions& options) {
  const NoAutocastGuard no_autocast;
  std::vector<at::Tensor> predictions;
  for (const at::Tensor& chunk : queries.split(std::max<int64_t>(1, max_chunk_elements / bank.size(0)))) {
    const auto [cosines, neighbor_indices] =
        find_nearest(at::mm(chunk, bank.t()), std::min(options.neighbor_count, bank.size(0)));
    const at::Tensor weights = at::softmax(cosines.to(at::kDouble) / options.temperature, 1);
    const at::Tensor votes = weights.new_zeros({chunk.size(0), class_count})
                                 .scatter_add_(1, bank_labels.take(neighbor_indices), weights);
    predictions.push_back(votes.argmax(1));
  }
  return at::cat(predictions);
}

at::Tensor l2_normalize(const at::Tensor& rows) {
  return rows / at::linalg_vector_norm(rows, 2, -1, /*keepdim=*/true).clamp_min(1e-12);
}

at::Tensor compute_squared_product_norm(const at::Tensor& a, const at::Tensor& b) {
  if (a.size(-2) >= a.size(-1)) return at::matmul(a.mT(), b).square().sum();
  return (at::matmul(a, a.mT()) * at::matmul(b, b.mT())).sum();
}

}  // namespace headrace
