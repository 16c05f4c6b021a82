#include "tasks/ssl/local_batch.hpp"

#include "distributed/torch_pch.hpp"
#include "tasks/common/classification_ops.hpp"

namespace headrace::ssl {

at::Tensor LocalBatch::forward_head(const Mlp& head, const at::Tensor& input) const {
  const at::Tensor output =
      no_autocast_(run_with_autocast([&] { return head.forward(input.flatten(0, 1)); }));
  return output.view({input.size(0), input.size(1), output.size(1)});
}

at::Tensor LocalBatch::compute_negative_cosine(const at::Tensor& a, const at::Tensor& b) const {
  return (l2_normalize(a) * l2_normalize(b).flip(0)).sum() / (-2 * global_size);
}

at::Tensor LocalBatch::compute_info_nce(const at::Tensor& queries, const at::Tensor& keys,
                                        double temperature) const {
  const at::Tensor logits = at::bmm(queries, all_gather(keys).flip(0).mT()) / temperature;
  const at::Tensor positive_indices =
      at::arange(inputs.offset, inputs.offset + recorded_batch_size, queries.options().dtype(at::kLong));
  return summed_cross_entropy(logits.flatten(0, 1), positive_indices.repeat(2)) / (2 * global_size);
}

at::Tensor LocalBatch::compute_cross_view_entropy(const at::Tensor& targets, const at::Tensor& logits) const {
  const at::Tensor log_probs = at::log_softmax(logits, -1);
  const at::Tensor other_view_log_probs = log_probs.sum(0) - log_probs.narrow(0, 0, 2);
  return (targets * other_view_log_probs).sum() / (-2 * (logits.size(0) - 1) * global_size);
}

LocalBatch::SimilarityMatrix LocalBatch::compute_similarities(const at::Tensor& embeddings) const {
  const at::Tensor normalized_embeddings = l2_normalize(embeddings);
  const at::Tensor columns = at::arange(2 * global_size, normalized_embeddings.options().dtype(at::kLong));
  const at::Tensor local_columns = select_local(columns.view({2, global_size}));
  return {at::mm(normalized_embeddings.flatten(0, 1), all_gather(normalized_embeddings).flatten(0, 1).t()),
          local_columns.reshape({2 * recorded_batch_size, 1}) == columns, local_columns.flip(0).flatten()};
}

}  // namespace headrace::ssl
