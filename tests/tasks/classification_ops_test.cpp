#include "tasks/common/classification_ops.hpp"

#include <gtest/gtest.h>

#include "distributed/torch_pch.hpp"

namespace headrace {
namespace {

/// Returns the kNN prediction for one query by fully sorting its neighbors.
int64_t predict_reference_knn(const at::Tensor& cosines, const at::Tensor& labels, int64_t class_count,
                              const KnnOptions& options) {
  const float* cosine_data = cosines.data_ptr<float>();
  std::vector<int64_t> neighbor_indices(cosines.numel());
  std::iota(neighbor_indices.begin(), neighbor_indices.end(), 0);
  std::ranges::stable_sort(neighbor_indices, std::greater(), [&](int64_t row) { return cosine_data[row]; });
  neighbor_indices.resize(std::min<size_t>(neighbor_indices.size(), options.neighbor_count));
  std::vector<double> votes(class_count);
  for (const int64_t row : neighbor_indices)
    votes[labels.data_ptr<int64_t>()[row]] += std::exp(cosine_data[row] / options.temperature);
  return std::ranges::max_element(votes) - votes.begin();
}

TEST(Knn, BreaksTiesBySampleIndex) {
  at::manual_seed(1);
  for (const int64_t neighbor_count : {1, 3, 20, 199, 200, 500}) {
    // Rows of +-0.5 have an L2 norm of 1, and only five distinct cosine similarities.
    const at::Tensor bank = at::randint(2, {200, 4}, at::kFloat) - 0.5;
    const at::Tensor queries = at::randint(2, {30, 4}, at::kFloat) - 0.5;
    const at::Tensor labels = at::randint(7, {200}, at::kLong);
    const KnnOptions options{neighbor_count, 0.3};
    const at::Tensor predictions = predict_knn_labels(queries, bank, labels, 7, options);
    for (int64_t row = 0; row < queries.size(0); ++row) {
      EXPECT_EQ(predictions[row].item<int64_t>(),
                predict_reference_knn(at::mv(bank, queries[row]), labels, 7, options))
          << neighbor_count;
    }
  }
}

TEST(Knn, BreaksTiesAmongDuplicateSamples) {
  at::manual_seed(3);
  // With 3 copies, all tied samples fit among the extra candidates of topk. With 100 copies, they do not.
  for (const int64_t copy_count : {3, 100}) {
    const at::Tensor bank = (at::randint(-64, 64, {50, 4}, at::kFloat) / 128).repeat({copy_count, 1});
    const at::Tensor queries = at::randint(-64, 64, {30, 4}, at::kFloat) / 128;
    const at::Tensor labels = at::randint(1000, {bank.size(0)}, at::kLong);
    const KnnOptions options{2, 0.3};
    const at::Tensor predictions = predict_knn_labels(queries, bank, labels, 1000, options);
    for (int64_t row = 0; row < queries.size(0); ++row)
      EXPECT_EQ(predictions[row].item<int64_t>(),
                predict_reference_knn(at::mv(bank, queries[row]), labels, 1000, options));
  }
}

TEST(Knn, FindsEachQueryInALargeBank) {
  at::manual_seed(2);
  const at::Tensor bank = l2_normalize(at::randn({400'000, 16}));
  const at::Tensor labels = at::randint(1000, {bank.size(0)}, at::kLong);
  const at::Tensor query_indices = at::randint(bank.size(0), {100}, at::kLong);
  EXPECT_TRUE(at::equal(
      predict_knn_labels(bank.index_select(0, query_indices), bank, labels, 1000, {.neighbor_count = 1}),
      labels.take(query_indices)));
}

TEST(ClassificationSums, BreakTiesByLowerClassAndTreatNanAsIncorrect) {
  const at::Tensor labels = at::arange(8);
  const at::Tensor tied_sums = compute_classification_sums(at::zeros({8, 8}), labels);
  EXPECT_NEAR(tied_sums[0].item<double>(), 8 * std::log(8), 1e-5);
  EXPECT_EQ(tied_sums[1].item<double>(), 1);
  EXPECT_EQ(tied_sums[2].item<double>(), 5);
  EXPECT_EQ(compute_classification_sums(at::full({8, 8}, NAN), labels)[2].item<double>(), 0);
}

}  // namespace
}  // namespace headrace
