// This file implements the CRNN of Shi, Bai and Yao: seven convolutions followed by bidirectional LSTMs.

#include "nn/backbones/crnn.hpp"

#include "core/error.hpp"
#include "distributed/torch_pch.hpp"
#include "nn/layers/lstm.hpp"

namespace headrace {
namespace {

/// The operation that follows a convolution, in addition to its ReLU.
enum class PostConvOp { batch_norm, pool_height_and_width, pool_height };

struct LayerConfig {
  int width_multiplier;  ///< The channel count relative to the first layer's.
  int kernel_size;
  PostConvOp post_op;
};

constexpr std::array<LayerConfig, 7> layer_configs{{{1, 3, PostConvOp::pool_height_and_width},
                                                    {2, 3, PostConvOp::pool_height_and_width},
                                                    {4, 3, PostConvOp::batch_norm},
                                                    {4, 3, PostConvOp::pool_height},
                                                    {8, 3, PostConvOp::batch_norm},
                                                    {8, 3, PostConvOp::pool_height},
                                                    {8, 2, PostConvOp::batch_norm}}};
constexpr int64_t min_height = 32;
constexpr int64_t min_width = 4;

struct CrnnOptions {
  int width;
  int hidden_size;
  int lstm_layer_count;
  bool use_grayscale;
};

/// The feature maps of text lines. Columns beyond a line's width are zero, like a convolution's padding.
struct PaddedFeatureMaps {
  at::Tensor values;  ///< [N, C, H, W]
  at::Tensor widths;

  /// Returns a bool [N, W] mask that is true within each line's width.
  at::Tensor compute_valid_mask() const {
    return at::arange(values.size(3), widths.options()) < widths.unsqueeze(1);
  }
  PaddedFeatureMaps mask_padding() const {
    return {values * compute_valid_mask().unsqueeze(1).unsqueeze(1).to(values.scalar_type()), widths};
  }
};

class Crnn : public SequenceBackbone {
 public:
  Crnn(const LayerContext& layer_context, int channel_count, const CrnnOptions& options)
      : use_grayscale_(options.use_grayscale && channel_count == 3) {
    feature_count_ = use_grayscale_ ? 1 : channel_count;
    for (const LayerConfig& config : layer_configs) {
      const std::string suffix = std::to_string(layers_.size() + 1);
      const int64_t in_channels = std::exchange(feature_count_, config.width_multiplier * options.width);
      const Conv2dOptions conv_options{.in_channels = in_channels,
                                       .out_channels = feature_count_,
                                       .kernel_size = config.kernel_size,
                                       .padding = (config.kernel_size - 1) / 2,
                                       .has_bias = true};
      layers_.push_back({config, register_module("conv" + suffix, std::make_shared<Conv2d>(conv_options))});
      if (config.post_op == PostConvOp::batch_norm)
        layers_.back().norm =
            register_module("bn" + suffix, std::make_shared<BatchNorm>(layer_context, feature_count_));
    }
    for (int layer_number = 1; layer_number <= options.lstm_layer_count; ++layer_number) {
      const std::string suffix = std::to_string(layer_number);
      lstms_.push_back(register_module(
          "lstm" + suffix, std::make_shared<BidirectionalLstm>(feature_count_, options.hidden_size)));
      feature_count_ = 2 * options.hidden_size;
      if (layer_number == options.lstm_layer_count) break;
      projections_.push_back(
          register_module("linear" + suffix, std::make_shared<Linear>(feature_count_, options.hidden_size)));
      feature_count_ = options.hidden_size;
    }
  }

  SequenceFeatures forward_sequence(const at::Tensor& images, const at::Tensor& widths) const override {
    if (images.size(2) < min_height || images.size(3) < min_width) {
      fail_input("the view size is {}x{} pixels, but the backbone crnn needs {}x{} or more; use larger views",
                 images.size(3), images.size(2), min_width, min_height);
    }
    PaddedFeatureMaps feature_maps =
        PaddedFeatureMaps{use_grayscale_ && images.size(1) == 3 ? convert_to_grayscale(images) : images,
                          widths}
            .mask_padding();
    for (const Layer& layer : layers_) feature_maps = layer.forward(feature_maps);
    // An input height of 32 has been reduced to one row. The rows of a taller input are averaged.
    at::Tensor sequence = feature_maps.values.mean(2).permute({2, 0, 1});
    const at::Tensor padding_mask = feature_maps.compute_valid_mask().logical_not().transpose(0, 1);
    for (size_t layer_index = 0; layer_index < lstms_.size(); ++layer_index) {
      sequence = lstms_[layer_index]->forward(sequence, padding_mask);
      if (layer_index < projections_.size()) sequence = projections_[layer_index]->forward(sequence);
    }
    return {sequence, feature_maps.widths};
  }

  at::Tensor forward(const at::Tensor& images) const override {
    return forward_sequence(images,
                            at::full({images.size(0)}, images.size(3), images.options().dtype(at::kLong)))
        .values.mean(0);
  }

  int64_t features() const override { return feature_count_; }

 private:
  struct Layer {
    PaddedFeatureMaps forward(const PaddedFeatureMaps& input) const {
      const at::Tensor values = convolution->forward(input.values);
      if (config.post_op == PostConvOp::batch_norm) {
        return PaddedFeatureMaps{norm->forward(values, Activation::relu),
                                 config.kernel_size == 2 ? input.widths - 1 : input.widths}
            .mask_padding();
      }
      if (config.post_op == PostConvOp::pool_height_and_width)
        return PaddedFeatureMaps{at::relu(at::max_pool2d(values, 2)), at::div(input.widths, 2, "floor")}
            .mask_padding();
      // After a ReLU no value is negative, so zeros have the same effect as max pooling's padding.
      const PaddedFeatureMaps activations = PaddedFeatureMaps{at::relu(values), input.widths}.mask_padding();
      return {at::max_pool2d(activations.values, 2, {2, 1}, {0, 1}), input.widths + 1};
    }

    LayerConfig config;
    std::shared_ptr<Conv2d> convolution;
    std::shared_ptr<BatchNorm> norm;
  };

  static at::Tensor convert_to_grayscale(const at::Tensor& images) {
    return 0.2989 * images.slice(1, 0, 1) + 0.587 * images.slice(1, 1, 2) + 0.114 * images.slice(1, 2, 3);
  }

  bool use_grayscale_;
  int64_t feature_count_ = 0;
  std::vector<Layer> layers_;
  std::vector<std::shared_ptr<BidirectionalLstm>> lstms_;
  std::vector<std::shared_ptr<Linear>> projections_;
};

}  // namespace

BackboneFactory make_crnn_factory(Options& options) {
  const CrnnOptions crnn_options{
      options.get<int>("width", 64,
                       "the channel count of the first convolution; the last has 8 times as many", {1, 1024}),
      options.get<int>("hidden", 256, "the hidden size of each LSTM, per direction", {1, 8192}),
      options.get<int>("layers", 2, "the number of bidirectional LSTM layers", {1, 16}),
      options.get<bool>("grey", true, "convert RGB images to grayscale")};
  return [crnn_options](const LayerContext& layer_context, int channel_count) {
    return std::make_shared<Crnn>(layer_context, channel_count, crnn_options);
  };
}

}  // namespace headrace
