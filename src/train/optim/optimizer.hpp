#pragma once

#include "core/registry.hpp"
#include "serialization/state_dict.hpp"
#include "train/optim/optimizer_spec.hpp"

namespace headrace {

/// The parameters that one optimizer updates.
struct ParameterSet {
  TensorMap named_tensors;
  at::Tensor gradients;                     ///< All their gradients, in the gradient reducer's flat layout.
  std::map<std::string, int> layer_depths;  ///< See `compute_layer_depths`. A missing name has the depth 0.
};

/// Updates parameters with LibTorch's fused multi-tensor kernels. It never synchronizes with the device.
class Optimizer {
 public:
  virtual ~Optimizer() = default;
  /// Applies one update, unless the scalar `found_inf` is 1. `learning_rate` is a scalar on the device. The
  /// gradients may be modified.
  virtual void step(const at::Tensor& learning_rate, const std::optional<at::Tensor>& found_inf) = 0;
  const TensorMap& state() const { return state_; }

 protected:
  TensorMap state_;
};

const Registry<OptimizerSpec>& get_optimizer_registry();

/// Returns SGD with momentum 0.9 and no weight decay.
std::unique_ptr<Optimizer> make_default_sgd(const ParameterSet& parameters);

}  // namespace headrace
