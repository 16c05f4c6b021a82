#pragma once

#include "core/random.hpp"
#include "distributed/collectives.hpp"
#include "nn/kernels/kernels.hpp"

namespace headrace {

class StochasticDepthSampler;

/// The kernels, collectives and random numbers that layers use. All must outlive the model.
struct LayerContext {
  const Kernels* kernels = nullptr;
  Collectives* collectives = nullptr;
  bool sync_batch_norm = true;  ///< If false, batch norm uses the statistics of this rank's samples only.
  StochasticDepthSampler* stochastic_depth = nullptr;
};

/// A module with seeded random weight initialization.
class InitializedModule : public torch::nn::Module {
 public:
  virtual void reset_parameters(PhiloxGenerator generator) = 0;
};

/// Initializes each layer's weights from only `seed` and the layer's name, so that all ranks get the same
/// weights and a new head does not change the backbone's initialization. `model` must be float32 and on the
/// CPU.
void initialize_weights(torch::nn::Module& model, uint64_t seed);

/// Sets requires_grad to false for all parameters of `module`.
void freeze_parameters(const torch::nn::Module& module);

/// Fills a dense float32 CPU tensor with normal samples of mean 0 and standard deviation `init_std`.
void fill_normal(const at::Tensor& tensor, double init_std, PhiloxGenerator& generator);

/// The standard deviation of the initial weights of transformers and ConvNeXt.
constexpr double small_init_std = 0.02;

/// A layer's output with a deferred bias. If `bias` is defined, the next layer's kernel must add it along the
/// channel axis.
struct BranchOutput {
  at::Tensor values;
  at::Tensor bias;
};

struct Conv2dOptions {
  int64_t in_channels = 1;
  int64_t out_channels = 1;
  int64_t kernel_size = 1;
  int64_t stride = 1;
  int64_t padding = 0;
  int64_t groups = 1;
  bool has_bias = false;
  double init_std = 0;  ///< The standard deviation of the initial weights. 0 selects He initialization.
  int64_t dilation = 1;
};

struct ConvWeights {
  at::Tensor weight;
  at::Tensor bias;  ///< May be undefined.
};

/// A 2D convolution with a square kernel, in channels-last memory format.
class Conv2d : public InitializedModule {
 public:
  explicit Conv2d(const Conv2dOptions& options);
  /// Creates a convolution with "same" padding and no bias.
  Conv2d(int64_t in_channels, int64_t out_channels, int64_t kernel_size, int64_t stride = 1)
      : Conv2d({in_channels, out_channels, kernel_size, stride, kernel_size / 2}) {}
  /// Returns a convolution over non-overlapping patches, with a bias. Its stride is `kernel_size`.
  static std::shared_ptr<Conv2d> make_patch_embedding(int64_t in_channels, int64_t out_channels,
                                                      int64_t kernel_size);

  at::Tensor forward(const at::Tensor& input) const;
  /// Returns the output as [N, H, W, C].
  BranchOutput forward_branch(const at::Tensor& input, bool defer_bias) const;
  /// Applies a 1x1 convolution to `input` of shape [N, C], as a linear layer.
  at::Tensor forward_as_linear(const at::Tensor& input) const;
  void reset_parameters(PhiloxGenerator generator) override;

  const Conv2dOptions& options() const { return options_; }
  const at::Tensor& weight() const { return weight_; }
  /// Returns the bias, which is undefined if the layer has none.
  const at::Tensor& bias() const { return bias_; }
  /// Changes the stride and dilation, and keeps the weights. The padding scales with `dilation`.
  void set_stride_and_dilation(int64_t stride, int64_t dilation);

 private:
  Conv2dOptions options_;
  at::Tensor weight_;
  at::Tensor bias_;
};

/// A fully connected layer with PyTorch's default initialization.
class Linear : public InitializedModule {
 public:
  Linear(int64_t in_features, int64_t out_features, bool has_bias = true);
  /// Returns a layer that is initialized with a standard deviation of `small_init_std` and a zero bias.
  static std::shared_ptr<Linear> make_with_small_init(int64_t in_features, int64_t out_features);

  at::Tensor forward(const at::Tensor& input) const;
  BranchOutput forward_branch(const at::Tensor& input, bool defer_bias) const;
  void reset_parameters(PhiloxGenerator generator) override;

 private:
  at::Tensor weight_;
  at::Tensor bias_;
  bool use_small_init_ = false;
};

/// Averages channels-last `feature_maps` [N, C, H, W] to [N, C]. The gradient is also channels-last.
at::Tensor global_average_pool(const at::Tensor& feature_maps);

/// One result as two autograd outputs, for two consumers. Their gradients are then added inside a kernel that
/// reads them anyway, instead of in a separate pass.
struct DualOutput {
  at::Tensor first;
  at::Tensor second;
};

struct BatchNormOptions {
  double epsilon = 1e-5;
  double momentum = 0.1;  ///< The weight of each batch in the running statistics.
};

/// Synchronized batch norm of [N, C] or [N, C, H, W], fused with the operations that follow it. In training,
/// both the forward and the backward pass are collective operations, and N may be 0.
class BatchNorm : public torch::nn::Module {
 public:
  BatchNorm(const LayerContext& layer_context, int64_t channel_count, double initial_weight = 1,
            BatchNormOptions options = {});
  /// Returns activation(norm(input) + residual). `residual` may be undefined.
  at::Tensor forward(const at::Tensor& input, Activation activation, const at::Tensor& residual = {}) const;
  /// Returns relu(norm(input) + residual) for two consumers.
  DualOutput forward_dual(const at::Tensor& input, const at::Tensor& residual = {}) const;
  /// Returns relu(norm(input)), max-pooled with kernel size 3, stride 2 and padding 1.
  DualOutput forward_max_pool(const at::Tensor& input) const;
  /// Returns the weights of one convolution that equals `convolution` followed by this layer in evaluation
  /// mode.
  ConvWeights fold_into(const ConvWeights& convolution) const;
  /// Makes the layer use its running statistics in training too, and leave them unchanged.
  void freeze_statistics() { has_frozen_statistics_ = true; }

 private:
  DualOutput normalize_input(const at::Tensor& input, const at::Tensor& residual, Activation activation,
                             bool use_max_pool) const;

  LayerContext layer_context_;
  BatchNormOptions options_;
  at::Tensor weight_;
  at::Tensor bias_;
  at::Tensor running_mean_;
  at::Tensor running_variance_;
  at::Tensor tracked_batch_count_;
  bool has_frozen_statistics_ = false;
};

struct MlpOptions {
  /// The normalization after the last layer. `batch_norm_no_affine` learns no weight or bias.
  enum class OutputNorm { none, batch_norm, batch_norm_no_affine };
  enum class HiddenActivation { relu, leaky_relu, gelu };

  bool use_batch_norm = false;  ///< Adds a batch norm before each hidden activation.
  OutputNorm output_norm = OutputNorm::none;
  HiddenActivation hidden_activation = HiddenActivation::relu;
  bool use_small_init = false;
};

/// A multilayer perceptron whose linear layers have the output sizes `widths`. Modules are numbered as in the
/// equivalent torch.nn.Sequential, and a linear layer before a batch norm has no bias.
class Mlp : public torch::nn::Module {
 public:
  Mlp(const LayerContext& layer_context, int64_t in_features, const std::vector<int>& widths,
      MlpOptions options);
  at::Tensor forward(at::Tensor input) const;

 private:
  MlpOptions::HiddenActivation hidden_activation_;
  std::vector<std::shared_ptr<Linear>> linears_;
  std::vector<std::shared_ptr<BatchNorm>> norms_;  ///< Null for a layer without batch norm.
};

/// Disables autocast in its scope. Similarities and losses need full precision.
class NoAutocastGuard {
 public:
  /// Returns `tensor` in float32, or unchanged if it is float64.
  at::Tensor operator()(const at::Tensor& tensor) const {
    return tensor.to(at::promote_types(tensor.scalar_type(), at::kFloat));
  }

 private:
  c10::impl::ExcludeDispatchKeyGuard guard_{c10::autocast_dispatch_keyset};
};

}  // namespace headrace
