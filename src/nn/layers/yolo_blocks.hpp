#pragma once

#include "nn/layers/layers.hpp"

// This header declares the YOLO-NAS blocks that its backbone and the detector's neck and head share.

namespace headrace::yolo {

/// Returns `channel_count` * `width_multiplier`, rounded to the nearest positive multiple of 8 for SIMD.
int64_t scale_channels(int64_t channel_count, double width_multiplier);

/// Returns the standard deviation of PyTorch's default weight initialization for `fan_in` inputs. The
/// published learning rates assume it.
double compute_init_std(int64_t fan_in);

/// A block of convolutions and batch norms followed by a ReLU. In evaluation mode, it can be re-parameterized
/// as one convolution with a bias.
class FusableBlock : public torch::nn::Module {
 public:
  at::Tensor forward(const at::Tensor& input) const;

 protected:
  explicit FusableBlock(int64_t stride) : stride_(stride) {}

 private:
  friend void set_fused(torch::nn::Module& model, bool is_fused);

  virtual at::Tensor forward_unfused(const at::Tensor& input) const = 0;
  virtual ConvWeights compute_fused_weights() const = 0;

  int64_t stride_;
  std::optional<ConvWeights> fused_weights_;
};
using BlockPtr = std::shared_ptr<FusableBlock>;

/// If `is_fused` is true, fuses each block of `model` into one convolution, from its current weights and
/// running statistics. Otherwise it restores the unfused blocks. A fused model supports only evaluation.
void set_fused(torch::nn::Module& model, bool is_fused);

/// Returns a block that computes relu(norm(convolution(x))).
BlockPtr make_conv_norm_relu(const LayerContext& layer_context, int64_t in_channels, int64_t out_channels,
                             int64_t kernel_size, int64_t stride = 1);

/// Returns a QARepVGG block (Chu et al., 2022), which computes relu(norm(norm(3x3(x)) + 1x1(x) + x)). The
/// identity term is omitted if the shape changes.
BlockPtr make_qa_rep_vgg_block(const LayerContext& layer_context, int64_t in_channels, int64_t out_channels,
                               int64_t stride = 1);

struct CspOptions {
  int64_t in_channels;
  int64_t out_channels;
  int64_t hidden_channels;
  int bottleneck_count;
  bool use_rep_vgg = true;  ///< Selects QARepVGG blocks instead of ConvNormRelu for the bottlenecks.
  /// Whether the input of each bottleneck is concatenated too, and not only the output of the last.
  bool concatenates_intermediates = false;
};

/// A cross-stage partial (CSP) layer: residual bottlenecks on half of the channels, and a bypass on the other
/// half.
class CspLayer : public torch::nn::Module {
 public:
  CspLayer(const LayerContext& layer_context, const CspOptions& options);
  at::Tensor forward(const at::Tensor& input) const;

 private:
  struct Bottleneck {
    BlockPtr conv1;
    BlockPtr conv2;
    at::Tensor shortcut_scale;  ///< The learned scale of the residual connection.
  };

  BlockPtr input_conv_;
  BlockPtr bypass_conv_;
  std::vector<Bottleneck> bottlenecks_;
  BlockPtr output_conv_;
  bool concatenates_intermediates_;
};

}  // namespace headrace::yolo
