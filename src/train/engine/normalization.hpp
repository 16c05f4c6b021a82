#pragma once

#include "core/config_node.hpp"
#include "distributed/torch_pch.hpp"

namespace headrace {

/// The per-channel values of a Normalize transform, as float64 [C, 1, 1] or [1, 1, 1] on the host.
struct Normalization {
  /// Reads a preprocessing, as train/config/preprocessing.hpp describes it. Without values, it is the
  /// identity.
  Normalization(const ConfigNode& preprocessing, int channel_count);

  at::Tensor mean;
  at::Tensor deviation;
};

}  // namespace headrace
