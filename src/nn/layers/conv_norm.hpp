#pragma once

#include <memory>
#include <string>
#include <utility>
#include "nn/layers/layers.hpp"

namespace headrace {

/// A convolution followed by batch norm. It is not a module: both layers are registered as direct children of
/// `parent`, so that their tensors keep the flat names of torchvision and timm ("conv1.weight",
/// "bn1.weight").
struct ConvNorm {
  /// The names seed the initial weights and are stored in checkpoints.
  ConvNorm(torch::nn::Module& parent, const LayerContext& layer_context, std::string conv_name,
           std::string norm_name, std::shared_ptr<Conv2d> conv, double initial_norm_weight = 1,
           BatchNormOptions norm_options = {})
      : conv_name(std::move(conv_name)),
        norm_name(std::move(norm_name)),
        convolution(parent.register_module(this->conv_name, std::move(conv))),
        norm(parent.register_module(
            this->norm_name, std::make_shared<BatchNorm>(layer_context, convolution->options().out_channels,
                                                         initial_norm_weight, norm_options))) {}

  /// Returns activation(norm(convolution(input)) * branch_scale + residual). `residual` and the per-sample
  /// `branch_scale` may be undefined.
  at::Tensor forward(const at::Tensor& input, Activation activation, const at::Tensor& residual = {},
                     const at::Tensor& branch_scale = {}) const;
  /// Returns the result of `forward` with ReLU, for two consumers.
  DualOutput forward_dual(const at::Tensor& input, const at::Tensor& residual = {},
                          const at::Tensor& branch_scale = {}) const;

  std::string conv_name;
  std::string norm_name;
  std::shared_ptr<Conv2d> convolution;
  std::shared_ptr<BatchNorm> norm;
};

}  // namespace headrace
