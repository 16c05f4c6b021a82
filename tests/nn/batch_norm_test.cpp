// These tests compare the fused batch norm with LibTorch's operators in float64, on every Highway target and
// on a GPU.

#include "distributed/torch_pch.hpp"
#include "nn/cuda/emulation.hpp"
#include "nn/layers/layers.hpp"
#include "nn/test_device.hpp"

namespace headrace {
namespace {

struct BatchNormCase {
  std::vector<int64_t> shape;
  bool has_relu = false;
  bool has_residual = false;
  bool is_training = true;
  bool has_max_pool = false;
  double mean = 0.5;
  Activation activation = Activation::none;  ///< Used if `has_relu` is false.
};

void check_batch_norm(const TestDevice& test_device, const BatchNormCase& test_case) {
  SCOPED_TRACE(c10::str(test_device.dtype, at::IntArrayRef(test_case.shape), " relu ", test_case.has_relu,
                        " residual ", test_case.has_residual, " training ", test_case.is_training,
                        " max pool ", test_case.has_max_pool, " activation ",
                        static_cast<int>(test_case.activation)));
  Collectives collectives;
  BatchNorm layer({&test_device.kernels, &collectives}, test_case.shape[1], 1,
                  {.epsilon = 1e-3, .momentum = 0.3});
  layer.train(test_case.is_training);
  std::map<std::string, at::Tensor> actual_state;
  std::map<std::string, at::Tensor> expected_state;
  for (const auto& named_tensors : {layer.named_parameters(), layer.named_buffers()}) {
    for (const auto& [name, tensor] : named_tensors.pairs()) {
      const bool is_floating_point = tensor.is_floating_point();
      at::Tensor values = is_floating_point ? at::rand(tensor.sizes()) + 0.5 : tensor;
      if (name == "weight") values *= at::randn_like(values).sign();
      tensor.set_data(values.to(test_device.device, is_floating_point
                                                        ? at::promote_types(test_device.dtype, at::kFloat)
                                                        : at::kLong));
      actual_state[name] = tensor;
      expected_state[name] = values.to(at::kDouble).requires_grad_(tensor.requires_grad());
    }
  }

  const at::Tensor input = test_device.make_random_tensor(test_case.shape, test_case.mean);
  const at::Tensor residual = test_device.make_random_tensor(test_case.shape);
  const at::Tensor actual_input = test_device.copy_to_device(input);
  const at::Tensor actual_residual =
      test_case.has_residual ? test_device.copy_to_device(residual) : at::Tensor();
  const DualOutput output =
      test_case.has_max_pool ? layer.forward_max_pool(actual_input)
      : test_case.has_relu   ? layer.forward_dual(actual_input, actual_residual)
                             : DualOutput{layer.forward(actual_input, test_case.activation, actual_residual)};
  // Each gradient element goes to only one of the two outputs, so that their sum is exact.
  const at::Tensor gradient = test_device.make_random_tensor(output.first.sizes()).detach();
  const at::Tensor second_output_mask = at::randint_like(gradient, output.second.defined() ? 2 : 1);
  at::Tensor loss = (output.first * test_device.copy_to_device(gradient * (1 - second_output_mask))).sum();
  if (output.second.defined())
    loss = loss + (output.second * test_device.copy_to_device(gradient * second_output_mask)).sum();
  loss.backward();

  at::Tensor expected =
      at::batch_norm(input, expected_state["weight"], expected_state["bias"], expected_state["running_mean"],
                     expected_state["running_var"], test_case.is_training, 0.3, 1e-3, false);
  if (test_case.has_residual) expected = expected + residual;
  if (test_case.activation == Activation::hardswish) expected = at::hardswish(expected);
  if (test_case.activation == Activation::silu) expected = at::silu(expected);
  if (test_case.has_max_pool) expected = at::max_pool2d(expected, 3, 2, 1);
  test_device.expect_near(output.first, test_case.has_relu ? expected.relu() : expected, "output");
  // Values within rounding error of 0 may have either sign, so the ReLU mask comes from the output that was
  // just checked.
  expected.backward(test_case.has_relu ? gradient * (output.first.cpu() > 0) : gradient);
  test_device.expect_near(actual_input.grad(), input.grad(), "input gradient");
  if (test_case.has_residual)
    test_device.expect_near(actual_residual.grad(), residual.grad(), "residual gradient");
  for (const char* name : {"weight", "bias"})
    test_device.expect_near(actual_state[name].grad(), expected_state[name].grad(), name);
  for (const char* name : {"running_mean", "running_var"})
    test_device.expect_near(actual_state[name], expected_state[name], name);
  EXPECT_EQ(actual_state["num_batches_tracked"].item<int64_t>(), test_case.is_training ? 1 : 0);
}

void check_nan_reaches_output(const TestDevice& test_device) {
  Collectives collectives;
  BatchNorm layer({&test_device.kernels, &collectives}, 16);
  for (const auto& tensors : {layer.parameters(), layer.buffers()}) {
    for (const at::Tensor& tensor : tensors) tensor.set_data(tensor.detach().to(test_device.device));
  }
  const at::Tensor input = at::randn({2, 16, 4, 4});
  input[1][3][2][2] = NAN;
  const at::Tensor output = layer.forward_max_pool(test_device.copy_to_device(input)).first;
  EXPECT_EQ(output.isnan().sum().item<int64_t>(), output.numel() / 16);
}

void check_all_cases(const Kernels& kernels, at::Device device, const std::vector<int64_t>& large_shape) {
  at::manual_seed(0);
  for (const at::ScalarType dtype : {at::kHalf, at::kBFloat16, at::kFloat, at::kDouble}) {
    const TestDevice test_device{kernels, device, dtype};
    for (const auto& shape :
         std::vector<std::vector<int64_t>>{{7, 1, 3, 3}, {3, 19, 5, 7}, {5, 56, 6, 3}, {37, 520}}) {
      for (int flags = 0; flags < 8; ++flags)
        check_batch_norm(test_device, {shape, (flags & 1) != 0, (flags & 2) != 0, flags < 4});
      for (const Activation activation : {Activation::hardswish, Activation::silu})
        check_batch_norm(test_device, {.shape = shape, .activation = activation});
      if (shape.size() == 2) continue;
      for (const bool is_training : {true, false})
        check_batch_norm(
            test_device,
            {.shape = shape, .has_relu = true, .is_training = is_training, .has_max_pool = true});
    }
    check_batch_norm(test_device, {.shape = large_shape, .has_relu = true, .has_residual = true});
    check_batch_norm(test_device, {.shape = {2, 64, 9, 70}, .has_relu = true, .has_max_pool = true});
    if (dtype == at::kFloat || dtype == at::kBFloat16) check_nan_reaches_output(test_device);
  }
  check_batch_norm({kernels, device, at::kDouble},
                   {.shape = {9, 8}, .has_residual = true, .activation = Activation::hardswish});
  check_batch_norm({kernels, device, at::kFloat}, {.shape = {9, 16, 8, 8}, .mean = 200});
}

TEST(FusedBatchNorm, MatchesLibTorchOnGpu) {
  if (!GpuEnvironment::accelerator) GTEST_SKIP() << "needs a GPU";
  check_all_cases(GpuEnvironment::accelerator->kernels(), at::Device(at::kCUDA, 0), {67, 64, 37, 31});
}

TEST(FusedBatchNorm, MatchesLibTorchOnEverySimdTarget) {
  for_each_simd_target([] { check_all_cases(get_cpu_kernels(), at::kCPU, {13, 24, 29, 31}); });
}

#ifdef HEADRACE_EMULATES_CUDA
TEST(FusedBatchNorm, MatchesLibTorchWithEmulatedCudaKernels) {
  // The large shape has more tiles than a reduction has thread blocks.
  check_all_cases(get_emulated_cuda_kernels(), at::kCPU, {5, 256, 59, 57});
}

TEST(FusedBatchNorm, MatchesLibTorchWhenReductionKernelComputesCoefficients) {
  const ExperimentalCudaGuard experimental_guard;
  for (const at::ScalarType dtype : {at::kBFloat16, at::kDouble}) {
    for (int flags = 0; flags < 4; ++flags) {
      check_batch_norm({get_emulated_cuda_kernels(), at::kCPU, dtype}, {.shape = {5, 56, 6, 3},
                                                                        .has_relu = true,
                                                                        .is_training = flags < 2,
                                                                        .has_max_pool = flags % 2 == 0});
    }
  }
}
#endif

}  // namespace
}  // namespace headrace
