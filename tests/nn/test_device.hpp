#pragma once

#include <gtest/gtest.h>
#include <hwy/targets.h>

#include "distributed/torch_pch.hpp"
#include "train/engine/accelerator.hpp"

namespace headrace {

/// Opens the GPU before any test runs, because LibTorch searches for its CUDA library only once, and CPU
/// operators trigger that search.
struct GpuEnvironment : ::testing::Environment {
  void SetUp() override { accelerator = is_gpu_present() ? open_accelerator(0) : nullptr; }
  void TearDown() override { accelerator = nullptr; }

  static inline std::unique_ptr<Accelerator> accelerator;  ///< Null without a GPU.
};
inline const auto* const gpu_environment = ::testing::AddGlobalTestEnvironment(new GpuEnvironment);

/// The kernels, device and dtype with which a layer is tested.
struct TestDevice {
  const Kernels& kernels;
  at::Device device;
  at::ScalarType dtype;

  double get_tolerance() const {
    return dtype == at::kDouble ? 1e-11 : dtype == at::kFloat ? 2e-5 : dtype == at::kHalf ? 1e-3 : 5e-3;
  }

  /// Returns a float64 CPU tensor of random values that `dtype` represents exactly.
  at::Tensor make_random_tensor(at::IntArrayRef shape, double mean = 0) const {
    return (at::randn(shape, at::kDouble) + mean).to(dtype).to(at::kDouble).requires_grad_();
  }
  at::Tensor copy_to_device(const at::Tensor& tensor) const {
    return tensor.detach().to(device, dtype, false, true).requires_grad_();
  }

  void expect_near(const at::Tensor& actual, const at::Tensor& expected, const char* description) const {
    ASSERT_EQ(actual.sizes(), expected.sizes()) << description;
    const auto relative_error =
        (actual.cpu().to(at::kDouble) - expected).norm() / expected.norm().clamp_min(1e-30);
    EXPECT_LT(relative_error.item<double>(), get_tolerance()) << description;
  }
};

template <class Check>
void for_each_simd_target(Check check) {
  for (const int64_t target : hwy::SupportedAndGeneratedTargets()) {
    SCOPED_TRACE(hwy::TargetName(target));
    hwy::SetSupportedTargetsForTest(target);
    check();
  }
  hwy::SetSupportedTargetsForTest(0);
}

}  // namespace headrace
