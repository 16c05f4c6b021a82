// These tests compare Winograd's convolution with LibTorch's in float64.

#include <torch/csrc/autograd/autograd.h>

#include "distributed/torch_pch.hpp"
#include "nn/layers/winograd_conv2d.hpp"
#include "nn/test_device.hpp"

namespace headrace {
namespace {

void check_convolution(at::IntArrayRef input_shape, int64_t output_channel_count, bool has_gradient_penalty) {
  SCOPED_TRACE(c10::str(input_shape, " to ", output_channel_count, " channels"));
  const TestDevice device{get_cpu_kernels(), at::kCPU, at::kFloat};
  const at::Tensor input = device.make_random_tensor(input_shape);
  const at::Tensor weight = device.make_random_tensor({output_channel_count, input_shape[1], 3, 3});
  const at::Tensor actual_input = device.copy_to_device(input);
  const at::Tensor actual_weight = device.copy_to_device(weight);
  const at::Tensor expected = at::conv2d(input, weight, {}, 1, 1);
  const at::Tensor output = convolve_winograd(actual_input, actual_weight);
  device.expect_near(output, expected, "output");
  const at::Tensor gradient = device.make_random_tensor(expected.sizes()).detach();
  for (const auto& [result, images] : {std::pair{output, actual_input}, {expected, input}}) {
    at::Tensor loss = (result * gradient).sum();
    if (has_gradient_penalty)
      loss =
          loss + torch::autograd::grad({loss}, {images}, {}, true, /*create_graph=*/true)[0].square().sum();
    loss.backward();
  }
  device.expect_near(actual_input.grad(), input.grad(), "input gradient");
  device.expect_near(actual_weight.grad(), weight.grad(), "weight gradient");
}

TEST(Winograd, MatchesLibTorchOnEverySimdTarget) {
  at::manual_seed(0);
  PhiloxGenerator rng(0, RngStream::model);
  const auto sample_extent = [&](int64_t limit) { return 1 + rng.sample_integer(limit); };
  for_each_simd_target([&] {
    for (int iteration = 0; iteration < 8; ++iteration)
      check_convolution({sample_extent(3), 16 * sample_extent(3), sample_extent(12), sample_extent(12)},
                        16 * sample_extent(3), false);
  });
}

TEST(Winograd, LargeBatchMatchesLibTorch) { check_convolution({5, 16, 45, 38}, 32, false); }

TEST(Winograd, SecondDerivativeMatchesLibTorch) { check_convolution({2, 16, 5, 6}, 16, true); }

}  // namespace
}  // namespace headrace
