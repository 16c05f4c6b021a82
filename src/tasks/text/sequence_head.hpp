#pragma once

#include "nn/backbones/crnn.hpp"
#include "nn/layers/lstm.hpp"

namespace headrace {

/// Turns the feature maps of an image backbone into a sequence with one time step per column of the first
/// map. It averages the rows of each map, concatenates all maps, and applies a bidirectional LSTM.
class SequenceHead : public torch::nn::Module {
 public:
  static constexpr int64_t feature_count = 512;

  explicit SequenceHead(const std::vector<FeatureInfo>& feature_info);

  /// `widths` are the unpadded widths of the lines, in pixels.
  SequenceFeatures forward(const std::vector<at::Tensor>& feature_maps, const at::Tensor& widths) const;

 private:
  int stride_;
  std::shared_ptr<BidirectionalLstm> lstm_;
};

}  // namespace headrace
