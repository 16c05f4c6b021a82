// These tests compare the fused resize and loss sums with LibTorch's operators in float64.

#include "nn/layers/segmentation_ops.hpp"

#include <c10/util/ScopeExit.h>

#include "distributed/torch_pch.hpp"
#include "nn/cuda/emulation.hpp"
#include "nn/layers/layers.hpp"
#include "nn/test_device.hpp"

namespace headrace {
namespace {

void check_random_case(const TestDevice& test_device, PhiloxGenerator& rng, int64_t class_count) {
  const int64_t batch_size = rng.sample_integer(3);
  const at::Tensor logits = test_device.make_random_tensor(
      {batch_size, class_count, 1 + rng.sample_integer(20), 1 + rng.sample_integer(20)});
  const at::Tensor masks = at::randint(
      class_count + 1, {batch_size, 1 + rng.sample_integer(150), 1 + rng.sample_integer(40)}, at::kLong);
  masks.masked_fill_(masks == class_count, get_default_ignore_index(class_count));
  SCOPED_TRACE(c10::str(test_device.dtype, logits.sizes(), masks.sizes()));

  const at::Tensor actual_logits = test_device.copy_to_device(logits);
  const at::Tensor sums =
      compute_class_sums(test_device.kernels, actual_logits, masks.to(test_device.device));
  const at::Tensor expected = compute_class_sums_unfused(logits, masks);
  const at::Tensor gradient = test_device.make_random_tensor(expected.sizes()).detach();
  sums.backward(gradient.to(test_device.device));
  expected.backward(gradient);
  for (int row = 0; row < expected.size(0); ++row) test_device.expect_near(sums[row], expected[row], "sums");
  test_device.expect_near(actual_logits.grad(), logits.grad(), "gradient");
}

void check_class_sums(const Kernels& kernels, at::Device device) {
  const ExperimentalCudaGuard experimental_guard;
  at::manual_seed(0);
  PhiloxGenerator rng(0, RngStream::model);
  for (int iteration = 0; iteration < 24; ++iteration)
    check_random_case({kernels, device, iteration % 2 == 0 ? at::kFloat : at::kDouble}, rng,
                      iteration == 23 ? 260 : 2 + rng.sample_integer(20));
  // A NaN in any class reaches the loss.
  for (int label = 0; label < 3; ++label) {
    const at::Tensor logits = at::zeros({1, 3, 2, 2});
    logits[0][label][0][0] = NAN;
    const at::Tensor sums =
        compute_class_sums(kernels, logits.to(device), at::ones({1, 4, 4}, at::kLong).to(device));
    EXPECT_TRUE(get_class_sum(sums, ClassSum::loss)[1].isnan().item<bool>());
  }
}

TEST(ClassSums, MatchLibTorchOnEverySimdTarget) {
  for_each_simd_target([] { check_class_sums(get_cpu_kernels(), at::kCPU); });
}

TEST(ClassSums, MatchLibTorchOnGpu) {
  if (!GpuEnvironment::accelerator) GTEST_SKIP() << "needs a GPU";
  check_class_sums(GpuEnvironment::accelerator->kernels(), at::Device(at::kCUDA, 0));
}

#ifdef HEADRACE_EMULATES_CUDA
TEST(ClassSums, MatchLibTorchWithEmulatedCudaKernels) {
  check_class_sums(get_emulated_cuda_kernels(), at::kCPU);
}
#endif

TEST(ResizeFeatureMaps, MatchesLibTorchWithDeterministicAlgorithms) {
  const TestDevice test_device{get_cpu_kernels(), at::kCPU, at::kDouble};
  const at::Tensor feature_maps = test_device.make_random_tensor({2, 3, 5, 7});
  at::globalContext().setDeterministicAlgorithms(true, /*warn_only=*/false);
  const auto restore_guard =
      c10::make_scope_exit([] { at::globalContext().setDeterministicAlgorithms(false, false); });
  test_device.expect_near(resize_feature_maps(feature_maps, 18, 4),
                          at::upsample_bilinear2d(feature_maps, {18, 4}, false), "bilinear");
  test_device.expect_near(resize_feature_maps(feature_maps, 18, 4, UpsampleMode::antialiased_bicubic),
                          at::_upsample_bicubic2d_aa(feature_maps, {18, 4}, false), "bicubic");
}

}  // namespace
}  // namespace headrace
