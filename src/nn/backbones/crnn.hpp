#pragma once

#include "nn/backbones/backbone.hpp"

namespace headrace {

/// The feature sequences of a batch of text lines, with one feature vector per time step.
struct SequenceFeatures {
  at::Tensor values;   ///< [T, N, C]
  at::Tensor lengths;  ///< int64 [N]: each line's number of time steps, excluding padding.
};

/// A backbone for text lines of variable width.
class SequenceBackbone : public Backbone {
 public:
  /// Maps `images` [N, C, H, W], whose unpadded `widths` are int64 [N], to `features()` values per time step.
  /// In evaluation mode, a line's result does not depend on the padding or on the other lines of the batch.
  virtual SequenceFeatures forward_sequence(const at::Tensor& images, const at::Tensor& widths) const = 0;
};

BackboneFactory make_crnn_factory(Options& options);

}  // namespace headrace
