#include "nn/layers/conv_norm.hpp"

#include "distributed/torch_pch.hpp"
#include "nn/layers/functional.hpp"
#include "nn/layers/inference_cache.hpp"
#include "nn/layers/stochastic_depth.hpp"

namespace headrace {

at::Tensor ConvNorm::forward(const at::Tensor& input, Activation activation, const at::Tensor& residual,
                             const at::Tensor& branch_scale) const {
  if (InferenceCache* cache = InferenceCache::find_for(input)) {
    const auto fold_norm = [&] { return norm->fold_into({convolution->weight(), convolution->bias()}); };
    return cache->convolve(norm.get(), convolution->options(), fold_norm, input, activation, residual);
  }
  if (!branch_scale.defined()) return norm->forward(convolution->forward(input), activation, residual);
  return apply_residual_and_activation(scale_samples(forward(input, Activation::none), branch_scale),
                                       activation, residual);
}

DualOutput ConvNorm::forward_dual(const at::Tensor& input, const at::Tensor& residual,
                                  const at::Tensor& branch_scale) const {
  if (InferenceCache::find_for(input) == nullptr && !branch_scale.defined())
    return norm->forward_dual(convolution->forward(input), residual);
  const at::Tensor output = forward(input, Activation::relu, residual, branch_scale);
  return {output, output};
}

}  // namespace headrace
