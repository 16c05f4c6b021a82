#pragma once

#include "nn/layers/layers.hpp"

namespace headrace {

/// One bidirectional LSTM layer over variable-length sequences, with the parameter names and initialization
/// of torch.nn.LSTM. Its results equal those of a packed sequence, at the speed of a padded one. It runs in
/// full precision.
class BidirectionalLstm : public InitializedModule {
 public:
  BidirectionalLstm(int64_t input_size, int64_t hidden_size);

  /// Maps `input` [T, N, input_size] to [T, N, 2 * hidden_size]. `padding_mask` is bool [T, N], and is true
  /// beyond each sequence's end, where the output is 0. N may be 0.
  at::Tensor forward(const at::Tensor& input, const at::Tensor& padding_mask) const;
  void reset_parameters(PhiloxGenerator generator) override;

 private:
  struct DirectionWeights {
    at::Tensor input_weight;
    at::Tensor hidden_weight;
    at::Tensor input_bias;
    at::Tensor hidden_bias;
  };

  int64_t hidden_size_;
  std::vector<DirectionWeights> directions_;
};

}  // namespace headrace
