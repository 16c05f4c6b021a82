// These tests compare the CUDA kernels of transformer and ConvNeXt blocks with LibTorch's operators in
// float64.

#include "nn/layers/row_layers.hpp"

#include <torch/csrc/autograd/autograd.h>

#include "distributed/torch_pch.hpp"
#include "nn/backbones/backbone.hpp"
#include "nn/cuda/emulation.hpp"
#include "nn/test_device.hpp"

namespace headrace {
namespace {

/// Pairs each tensor of the tested layer with its float64 reference, and compares values and gradients.
class Comparison {
 public:
  struct TensorPair {
    at::Tensor actual;
    at::Tensor expected;
  };

  explicit Comparison(const TestDevice& test_device) : test_device_(test_device) {}

  /// Adds a random input. With `uses_parameter_dtype`, it has the dtype of the parameters and of the residual
  /// stream.
  TensorPair add_input(at::IntArrayRef shape, bool uses_parameter_dtype) {
    const at::Tensor expected = test_device_.make_random_tensor(shape, 0.5);
    const at::ScalarType dtype =
        uses_parameter_dtype ? at::promote_types(test_device_.dtype, at::kFloat) : test_device_.dtype;
    return inputs_.emplace_back(
        expected.detach().to(test_device_.device, dtype, false, true).requires_grad_(), expected);
  }

  /// Fills a module's parameter, and returns its reference.
  at::Tensor add_parameter(const at::Tensor& parameter) {
    TensorPair pair = add_input(parameter.sizes(), /*uses_parameter_dtype=*/true);
    parameter.set_data(pair.actual.detach());
    inputs_.back().actual = parameter;
    return pair.expected;
  }

  void check_outputs(const std::vector<TensorPair>& outputs) const {
    torch::autograd::variable_list roots;
    torch::autograd::variable_list gradients;
    for (const auto& [actual, expected] : outputs) {
      test_device_.expect_near(actual, expected, "output");
      const at::Tensor gradient = test_device_.make_random_tensor(expected.sizes()).detach();
      expected.backward(gradient, /*retain_graph=*/true);
      roots.push_back(actual);
      gradients.push_back(gradient.to(actual.options()));
    }
    torch::autograd::backward(roots, gradients);
    for (const auto& [actual, expected] : inputs_)
      test_device_.expect_near(actual.grad(), expected.grad(), "gradient");
  }

 private:
  const TestDevice& test_device_;
  std::vector<TensorPair> inputs_;
};

void check_layer_norm(const TestDevice& test_device, at::IntArrayRef shape, bool has_residual,
                      bool has_branch) {
  SCOPED_TRACE(c10::str("layer norm with residual ", has_residual, " and branch ", has_branch));
  Comparison comparison(test_device);
  const LayerNorm layer({&test_device.kernels}, shape.back());
  ASSERT_TRUE(layer.is_fused());
  const at::Tensor weight = comparison.add_parameter(layer.named_parameters()["weight"]);
  const at::Tensor bias = comparison.add_parameter(layer.named_parameters()["bias"]);
  const auto residual = has_residual ? comparison.add_input(shape, true) : Comparison::TensorPair{};
  const auto branch = has_branch ? comparison.add_input(shape, false) : Comparison::TensorPair{};
  const auto branch_bias = has_branch ? comparison.add_input(shape.back(), true) : Comparison::TensorPair{};

  const ResidualOutput actual = layer.forward_residual(residual.actual, {branch.actual, branch_bias.actual});
  at::Tensor sum = has_residual ? residual.expected : at::zeros(shape, at::kDouble);
  if (has_branch) sum = sum + branch.expected + branch_bias.expected;
  std::vector<Comparison::TensorPair> outputs{
      {actual.output, at::layer_norm(sum, shape.back(), weight, bias, 1e-6)}};
  if (has_residual) outputs.push_back({actual.sum, sum});
  comparison.check_outputs(outputs);
}

void check_layer_scale(const TestDevice& test_device, at::IntArrayRef shape, bool uses_sum,
                       bool uses_output) {
  SCOPED_TRACE(c10::str("layer scale with sum ", uses_sum, " and output ", uses_output));
  Comparison comparison(test_device);
  const auto residual = comparison.add_input(shape, true);
  const auto branch = comparison.add_input(shape, false);
  const auto bias = comparison.add_input(shape.back(), true);
  const auto scale = comparison.add_input(shape.back(), true);
  const ResidualOutput actual =
      add_scaled_branch({&test_device.kernels}, residual.actual, {branch.actual, bias.actual}, scale.actual);
  EXPECT_EQ(actual.output.scalar_type(), test_device.dtype);
  const at::Tensor expected = residual.expected + scale.expected * (branch.expected + bias.expected);
  std::vector<Comparison::TensorPair> outputs;
  if (uses_sum) outputs.push_back({actual.sum, expected});
  if (uses_output) outputs.push_back({actual.output, expected});
  comparison.check_outputs(outputs);
}

void check_gelu(const TestDevice& test_device, at::IntArrayRef shape) {
  SCOPED_TRACE("GELU");
  Comparison comparison(test_device);
  const auto branch = comparison.add_input(shape, false);
  const auto bias = comparison.add_input(shape.back(), true);
  comparison.check_outputs({{apply_gelu({&test_device.kernels}, {branch.actual, bias.actual}),
                             at::gelu(branch.expected + bias.expected)}});
}

void check_row_layers(const Kernels& kernels, at::Device device, const std::vector<int64_t>& large_shape) {
  const ExperimentalCudaGuard experimental_guard;
  at::manual_seed(0);
  for (const at::ScalarType dtype : {at::kHalf, at::kBFloat16, at::kFloat, at::kDouble}) {
    const TestDevice test_device{kernels, device, dtype};
    std::vector<std::vector<int64_t>> shapes{{1, 8}, {3, 37, 96}, {5, 200}, {19, 384}, {9, 392}, {2, 3, 768}};
    if (dtype == at::kBFloat16) shapes.push_back(large_shape);
    for (const auto& shape : shapes) {
      SCOPED_TRACE(c10::str(dtype, at::IntArrayRef(shape)));
      for (const int flags : {1, 2, 3}) {
        check_layer_norm(test_device, shape, (flags & 1) != 0, (flags & 2) != 0);
        check_layer_scale(test_device, shape, (flags & 1) != 0, (flags & 2) != 0);
      }
      check_gelu(test_device, shape);
    }
  }
}

/// Compares an entire backbone on `kernels` with the same backbone on LibTorch's CPU operators.
void check_backbone(const Kernels& kernels, at::Device device, const std::string& backbone_yaml) {
  SCOPED_TRACE(backbone_yaml);
  const TestDevice test_device{kernels, device, at::kDouble};
  const BackboneFactory create_backbone =
      parse_component(Options(parse_yaml(backbone_yaml, "")), get_backbone_registry(), "");
  const auto actual = create_backbone({&kernels}, 3);
  const auto expected = create_backbone({&get_cpu_kernels()}, 3);
  Comparison comparison(test_device);
  for (const auto& [name, parameter] : expected->named_parameters().pairs()) {
    const at::Tensor actual_parameter = actual->named_parameters()[name];
    actual_parameter.set_data((0.2 * at::randn(parameter.sizes(), at::kDouble)).to(device));
    parameter.set_data(actual_parameter.detach().cpu().clone());
  }
  const auto images = comparison.add_input({2, 3, 32, 32}, true);
  comparison.check_outputs({{actual->forward(images.actual), expected->forward(images.expected)}});
  for (const auto& [name, parameter] : expected->named_parameters().pairs())
    test_device.expect_near(actual->named_parameters()[name].grad(), parameter.grad(), name.c_str());
}

void check_backbones(const Kernels& kernels, at::Device device) {
  const ExperimentalCudaGuard experimental_guard;
  check_backbone(kernels, device, "{name: vit_tiny, depth: 2, patch: 16, image_size: 32}");
  check_backbone(kernels, device, "{name: convnext_tiny, width: 4}");
}

TEST(RowLayers, MatchLibTorchOnGpu) {
  if (!GpuEnvironment::accelerator) GTEST_SKIP() << "needs a GPU";
  check_row_layers(GpuEnvironment::accelerator->kernels(), at::Device(at::kCUDA, 0), {23, 811, 192});
  check_backbones(GpuEnvironment::accelerator->kernels(), at::Device(at::kCUDA, 0));
}

#ifdef HEADRACE_EMULATES_CUDA
TEST(RowLayers, MatchLibTorchWithEmulatedCudaKernels) {
  // The large shape has more rows than the layer norm's backward pass processes at once.
  check_row_layers(get_emulated_cuda_kernels(), at::kCPU, {4103, 200});
  check_backbones(get_emulated_cuda_kernels(), at::kCPU);
}
#endif

}  // namespace
}  // namespace headrace
