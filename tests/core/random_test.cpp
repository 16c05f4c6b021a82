#include "core/random.hpp"

#include <numeric>

#include "support/helpers.hpp"

namespace headrace::testing {
namespace {

// The expected values are the published known-answer vectors of Philox4x64-10, for a zero key and counter.
TEST(PhiloxGenerator, MatchesKnownAnswerVectors) {
  PhiloxGenerator rng(0, RngStream::shuffle);
  EXPECT_EQ(rng.generate_bits(), 0x16554d9eca36314c);
  EXPECT_EQ(rng.generate_bits(), 0xdb20fe9d672d0fdc);
}

TEST(PhiloxGenerator, BetaHasExpectedMeanAndVariance) {
  for (const double alpha : {0.01, 0.2, 1.0, 8.0}) {
    PhiloxGenerator rng(1, RngStream::mix);
    constexpr int count = 20000;
    double sum = 0;
    double square_sum = 0;
    for (int i = 0; i < count; ++i) {
      const double offset = rng.sample_beta(alpha) - 0.5;
      sum += offset;
      square_sum += offset * offset;
    }
    EXPECT_NEAR(sum / count, 0, 0.015) << alpha;
    EXPECT_NEAR(square_sum / count * 4 * (2 * alpha + 1), 1, 0.04) << alpha;
  }
}

TEST(Permutation, VisitsEveryIndexOnce) {
  for (const int size : {1, 2, 3, 17, 255, 256, 257, 4099}) {
    const Permutation permutation(size, PhiloxGenerator(size, RngStream::shuffle));
    std::vector<int> visit_counts(size);
    for (int i = 0; i < size; ++i) ++visit_counts.at(permutation(i));
    EXPECT_THAT(visit_counts, ::testing::Each(1));
  }
}

TEST(Permutation, IsUniformOverSmallSet) {
  constexpr int permutation_count = 24;
  constexpr int expected_count = 500;
  std::map<int64_t, int> counts;
  for (int epoch = 0; epoch < permutation_count * expected_count; ++epoch) {
    const Permutation permutation(4, PhiloxGenerator(0, RngStream::shuffle, epoch));
    ++counts[permutation(0) * 16 + permutation(1) * 4 + permutation(2)];
  }
  ASSERT_EQ(counts.size(), permutation_count);
  double chi_square = 0;
  for (const auto& [permutation_key, count] : counts)
    chi_square += 1.0 * (count - expected_count) * (count - expected_count) / expected_count;
  EXPECT_LT(chi_square, 49.7);  // The 99.9th percentile for 23 degrees of freedom.
}

}  // namespace
}  // namespace headrace::testing
