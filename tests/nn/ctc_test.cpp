// These tests compare the CTC loss with LibTorch's in float64.

#include "nn/layers/ctc_loss.hpp"

#include "distributed/torch_pch.hpp"
#include "nn/cuda/emulation.hpp"
#include "nn/test_device.hpp"

namespace headrace {
namespace {

/// A small `class_count` produces many repeated labels. The input lengths span the full range, so that some
/// are too short for their targets.
void check_ctc_batch(const TestDevice& test_device, int64_t step_count, int64_t batch_size,
                     int64_t class_count, int64_t max_target_length) {
  SCOPED_TRACE(
      c10::str(test_device.dtype, at::IntArrayRef{step_count, batch_size, class_count, max_target_length}));
  const at::Tensor input_lengths = at::linspace(static_cast<double>(step_count), 0, batch_size).to(at::kLong);
  const at::Tensor target_lengths = at::randint(max_target_length + 1, {batch_size}, at::kLong);
  target_lengths[0] = max_target_length;
  const at::Tensor labels = at::randint(1, class_count, {batch_size, max_target_length}, at::kLong) *
                            (at::arange(max_target_length) < target_lengths.unsqueeze(1));
  const at::Tensor logits = test_device.make_random_tensor({step_count, batch_size, class_count});
  const at::Tensor weights = test_device.make_random_tensor({batch_size}).detach();

  const at::Tensor actual_logits = test_device.copy_to_device(logits);
  const at::Tensor actual =
      compute_ctc_loss(test_device.kernels, actual_logits.log_softmax(2), labels.to(test_device.device),
                       input_lengths.to(test_device.device));
  actual.backward(test_device.copy_to_device(weights).detach());
  const at::Tensor expected = at::ctc_loss(logits.log_softmax(2), labels, input_lengths, target_lengths,
                                           /*blank=*/0, at::Reduction::None, /*zero_infinity=*/true);
  expected.backward(weights);
  test_device.expect_near(actual, expected, "losses");
  test_device.expect_near(actual_logits.grad(), logits.grad(), "gradient");
}

void check_ctc(const Kernels& kernels, at::Device device) {
  at::manual_seed(0);
  for (const at::ScalarType dtype : {at::kFloat, at::kDouble}) {
    const TestDevice test_device{kernels, device, dtype};
    check_ctc_batch(test_device, 1, 4, 3, 1);
    check_ctc_batch(test_device, 9, 10, 2, 4);
    check_ctc_batch(test_device, 23, 17, 4, 11);
    check_ctc_batch(test_device, 12, 3, 700, 5);
  }
  // This case has more states and more time steps than a block has threads.
  check_ctc_batch({kernels, device, at::kDouble}, 300, 3, 20, 140);

  const auto int64_options = at::device(device).dtype(at::kLong);
  at::Tensor log_probs = at::full({6, 3, 2}, -std::log(2.0), device);
  log_probs[2][1] = NAN;
  const at::Tensor input_lengths = at::tensor(std::vector<int64_t>{9, 6, -1}).to(device);
  const at::Tensor losses =
      compute_ctc_loss(kernels, log_probs, at::zeros({3, 0}, int64_options), input_lengths).cpu();
  EXPECT_NEAR(losses[0].item<double>(), 6 * std::log(2.0), 1e-5);
  EXPECT_TRUE(losses[1].isnan().item<bool>());
  EXPECT_EQ(losses[2].item<double>(), 0);
}

TEST(CtcLoss, MatchesLibTorchOnGpu) {
  if (!GpuEnvironment::accelerator) GTEST_SKIP() << "needs a GPU";
  check_ctc(GpuEnvironment::accelerator->kernels(), at::Device(at::kCUDA, 0));
}

TEST(CtcLoss, MatchesLibTorch) { check_ctc(get_cpu_kernels(), at::kCPU); }

#ifdef HEADRACE_EMULATES_CUDA
TEST(CtcLoss, MatchesLibTorchWithEmulatedCudaKernels) { check_ctc(get_emulated_cuda_kernels(), at::kCPU); }
#endif

}  // namespace
}  // namespace headrace
