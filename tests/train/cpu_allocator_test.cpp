#include "train/engine/cpu_allocator.hpp"

#include <gtest/gtest.h>
#include <sys/resource.h>

#include "distributed/torch_pch.hpp"

namespace headrace {
namespace {

TEST(CpuRuntime, FlushesDenormalsOnAllThreads) {
  at::set_num_threads(3);
  const at::Tensor tiny_values = at::full({1 << 20}, 1e-30F);
  configure_cpu_runtime();
  EXPECT_EQ((tiny_values * 1e-10).view(at::kInt).count_nonzero().item<int64_t>(), 0);
}

TEST(CpuAllocator, ReusesLargeBlocksWithoutAliasingLiveOnes) {
  configure_cpu_runtime();
  const void* first_address = at::empty({1 << 20}).data_ptr();
  EXPECT_EQ(at::empty({1 << 20}).data_ptr(), first_address);

  std::vector<at::Tensor> live_tensors(16);
  for (int iteration = 0; iteration < 200; ++iteration) {
    at::Tensor& slot = live_tensors[iteration * 7 % live_tensors.size()];
    if (slot.defined()) {
      ASSERT_TRUE((slot == slot.numel()).all().item<bool>());
    }
    const int64_t size = int64_t{iteration} * iteration * 31 % 300'007;
    slot = at::full({size}, size);
    ASSERT_EQ(reinterpret_cast<uintptr_t>(slot.data_ptr()) % 64, 0);
  }
}

TEST(CpuAllocator, StopsPageFaultingAfterSeeingAllBatchWidths) {
  configure_cpu_runtime();
  const auto count_page_faults = [] {
    rusage usage_before{};
    getrusage(RUSAGE_SELF, &usage_before);
    for (const int64_t width : {8, 14, 5, 10, 4, 12, 7, 6}) {
      std::vector<at::Tensor> activations(12);
      for (int64_t layer = 0; layer < 12; ++layer) activations[layer] = at::ones({width << (15 + layer % 3)});
    }
    rusage usage_after{};
    getrusage(RUSAGE_SELF, &usage_after);
    return usage_after.ru_minflt - usage_before.ru_minflt;
  };
  for (int epoch = 0; epoch < 4; ++epoch) count_page_faults();
  EXPECT_LT(count_page_faults(), 100);
}

}  // namespace
}  // namespace headrace
