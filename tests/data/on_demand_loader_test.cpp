#include "data/loader/on_demand_loader.hpp"

#include <set>

#include "data/loader_utils.hpp"

namespace headrace::testing {
namespace {

using namespace std::chrono_literals;

class OnDemandLoaderTest : public ::testing::Test {
 protected:
  OnDemandLoader make_loader(int thread_count) const {
    return {
        source_, parse_test_views("[[{name: RandomResizedCrop, size: 16}]]"), {.thread_count = thread_count}};
  }

  static std::string wait_for_pixels(OnDemandLoader::PendingBatch& pending_batch) {
    std::optional<Batch> batch;
    while (!batch) batch = pending_batch.try_get_batch(1s);
    return {batch->views[0].get_data<char>(), batch->views[0].size_bytes()};
  }

  TemporaryDirectory directory_;
  SourcePtr source_ = write_photos(directory_, 12);
};

TEST_F(OnDemandLoaderTest, BatchDependsOnlyOnIndicesAndKey) {
  OnDemandLoader serial_loader = make_loader(1);
  OnDemandLoader parallel_loader = make_loader(4);
  const auto get_indices = [](int64_t key) { return std::vector<int64_t>{3, key % 12, 3, 11}; };
  std::vector<std::unique_ptr<OnDemandLoader::PendingBatch>> pending_batches;
  for (int64_t key = 0; key < 40; ++key) {
    pending_batches.push_back(parallel_loader.submit_batch(get_indices(key), key));
    // Destroying a batch in progress must not affect the others.
    parallel_loader.submit_batch({1, 2, 5}, key);
  }
  std::set<std::string> distinct_batches;
  for (int64_t key = std::ssize(pending_batches) - 1; key >= 0; --key) {
    const std::string pixels = wait_for_pixels(*pending_batches[key]);
    EXPECT_TRUE(pixels == wait_for_pixels(*serial_loader.submit_batch(get_indices(key), key))) << key;
    distinct_batches.insert(pixels);
  }
  EXPECT_EQ(distinct_batches.size(), pending_batches.size());
}

TEST_F(OnDemandLoaderTest, CorruptFileFailsOnlyItsBatch) {
  write_file(source_->get_sample_name(2), "not an image");
  OnDemandLoader loader = make_loader(2);
  const auto failing_batch = loader.submit_batch({1, 2}, 0);
  const auto other_batch = loader.submit_batch({1, 3}, 0);
  EXPECT_THROW(wait_for_pixels(*failing_batch), InputError);
  EXPECT_EQ(wait_for_pixels(*other_batch).size(), sizeof(float) * 2 * 3 * 16 * 16);
}

}  // namespace
}  // namespace headrace::testing
