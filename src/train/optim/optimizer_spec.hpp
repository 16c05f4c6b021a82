#pragma once

#include <cmath>
#include <cstdint>
#include <functional>
#include <memory>

namespace headrace {

class Optimizer;
struct ParameterSet;

/// The options of a recipe's optimizer. This header does not need LibTorch.
struct OptimizerSpec {
  std::function<std::unique_ptr<Optimizer>(const ParameterSet&)> build;
  double learning_rate;
  double lr_scaling_power;

  /// Returns the multiplier of the recipe's learning rates for updates that average `sample_count` samples.
  double compute_lr_scale(int64_t sample_count) const {
    return std::pow(sample_count / 256.0, lr_scaling_power);
  }
};

}  // namespace headrace
