#include "tasks/text/sequence_head.hpp"

#include "distributed/torch_pch.hpp"
#include "nn/layers/segmentation_ops.hpp"

namespace headrace {

SequenceHead::SequenceHead(const std::vector<FeatureInfo>& feature_info)
    : stride_(feature_info.front().stride) {
  int64_t channel_count = 0;
  for (const FeatureInfo& info : feature_info) channel_count += info.channel_count;
  lstm_ = register_module("lstm", std::make_shared<BidirectionalLstm>(channel_count, feature_count / 2));
}

SequenceFeatures SequenceHead::forward(const std::vector<at::Tensor>& feature_maps,
                                       const at::Tensor& widths) const {
  std::vector<at::Tensor> rows;
  rows.reserve(feature_maps.size());
  for (const at::Tensor& feature_map : feature_maps)
    rows.push_back(
        resize_feature_maps(feature_map.mean(2, /*keepdim=*/true), 1, feature_maps.front().size(3)));
  const at::Tensor sequence = at::cat(rows, 1).squeeze(2).permute({2, 0, 1});
  const at::Tensor lengths = at::div(widths, stride_, "floor").clamp_min(1);
  const at::Tensor padding_mask = at::arange(sequence.size(0), widths.options()).unsqueeze(1) >= lengths;
  return {lstm_->forward(sequence, padding_mask), lengths};
}

}  // namespace headrace
