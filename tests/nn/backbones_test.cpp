// These tests compare convolutions with LibTorch's in float64, and check the backbones' feature maps.

#include "distributed/torch_pch.hpp"
#include "nn/backbones/backbone.hpp"
#include "nn/test_device.hpp"

namespace headrace {
namespace {

void check_convolution(at::ScalarType dtype, const Conv2dOptions& conv_options, int64_t batch_size,
                       int64_t height, int64_t width) {
  SCOPED_TRACE(c10::str(dtype, " channels ", conv_options.in_channels, " kernel size ",
                        conv_options.kernel_size, " stride ", conv_options.stride, " dilation ",
                        conv_options.dilation, " on ", height, "x", width));
  const TestDevice test_device{get_cpu_kernels(), at::kCPU, dtype};
  const Conv2d layer(conv_options);
  const at::Tensor weight = test_device.make_random_tensor(layer.weight().sizes());
  layer.weight().set_data(weight.detach().to(at::promote_types(dtype, at::kFloat)));
  const at::Tensor input =
      test_device.make_random_tensor({batch_size, conv_options.in_channels, height, width});
  const at::Tensor actual_input = test_device.copy_to_device(input);
  const at::Tensor output = layer.forward(actual_input);
  const at::Tensor expected = at::conv2d(input, weight, {}, conv_options.stride, conv_options.padding,
                                         conv_options.dilation, conv_options.groups);
  const at::Tensor gradient = test_device.make_random_tensor(expected.sizes()).detach();
  output.backward(gradient.to(dtype));
  expected.backward(gradient);
  test_device.expect_near(output, expected, "output");
  test_device.expect_near(actual_input.grad(), input.grad(), "input gradient");
  test_device.expect_near(layer.weight().grad(), weight.grad(), "weight gradient");
}

TEST(Conv2d, DepthwiseMatchesLibTorchOnEverySimdTarget) {
  at::manual_seed(0);
  PhiloxGenerator rng(0, RngStream::model);
  for_each_simd_target([&] {
    for (const at::ScalarType dtype : {at::kHalf, at::kBFloat16, at::kFloat, at::kDouble}) {
      for (int iteration = 0; iteration < 12; ++iteration) {
        const int64_t channel_count = 16 + rng.sample_integer(20);
        const int64_t radius = 1 + rng.sample_integer(2);
        const int64_t dilation = iteration % 3 == 0 ? 1 + rng.sample_integer(7) : 1;
        check_convolution(dtype,
                          {channel_count, channel_count, 2 * radius + 1, 1 + iteration % 2, radius * dilation,
                           channel_count, false, 0, dilation},
                          iteration == 0 ? 0 : 2, 1 + rng.sample_integer(80), 1 + rng.sample_integer(20));
      }
    }
  });
}

TEST(Conv2d, PointwiseMatchesLibTorch) {
  for (const int64_t batch_size : {0, 1, 3, 17}) {
    for (const int64_t stride : {1, 2}) check_convolution(at::kFloat, {5, 7, 1, stride}, batch_size, 1, 23);
  }
}

// Dilation replaces striding, so subsampling a dilated feature map must reproduce the strided one.
TEST(Backbone, SubsampledDilatedFeatureMapsEqualStridedOnes) {
  Collectives collectives;
  const at::Tensor images = at::randn({1, 3, 64, 96});
  for (const char* name : {"resnet18", "resnet50"}) {
    const auto compute_last_feature_map = [&](int stride) {
      const Options options(parse_yaml(c10::str("{width: 4, name: ", name, "}"), ""));
      const auto backbone =
          parse_component(options, get_backbone_registry(), "")({&get_cpu_kernels(), &collectives}, 3);
      EXPECT_EQ(backbone->enable_feature_maps(stride).back().stride, stride);
      initialize_weights(*backbone, 0);
      backbone->eval();
      return backbone->forward_feature_maps(images)
          .back()
          .slice(2, 0, {}, 32 / stride)
          .slice(3, 0, {}, 32 / stride);
    };
    for (const int stride : {8, 16})
      TestDevice{get_cpu_kernels(), at::kCPU, at::kFloat}.expect_near(compute_last_feature_map(stride),
                                                                      compute_last_feature_map(32), name);
  }
}

TEST(Backbone, FeatureMapsHaveDeclaredShapes) {
  Collectives collectives;
  for (const char* name : {"{name: resnet18, width: 4}", "{name: convnext_tiny, width: 4}",
                           "mobilenetv3_small", "mobilenetv3_large"}) {
    for (const int stride : {8, 16, 32}) {
      const auto backbone = parse_component(Options(parse_yaml(name, "")), get_backbone_registry(), "")(
          {&get_cpu_kernels(), &collectives}, 3);
      const std::vector<FeatureInfo> feature_infos = backbone->enable_feature_maps(stride);
      const std::vector<at::Tensor> feature_maps = backbone->forward_feature_maps(at::zeros({1, 3, 64, 32}));
      ASSERT_EQ(feature_maps.size(), 4);
      for (int stage = 0; stage < 4; ++stage) {
        const auto [channel_count, stage_stride] = feature_infos.at(stage);
        EXPECT_EQ(stage_stride, std::min(4 << stage, stride)) << name;
        EXPECT_EQ(feature_maps[stage].sizes(),
                  at::IntArrayRef({1, channel_count, 64 / stage_stride, 32 / stage_stride}))
            << name;
      }
    }
  }
}

}  // namespace
}  // namespace headrace
