#pragma once

#include <functional>
#include <unordered_map>

#include "nn/layers/layers.hpp"

namespace headrace {

/// Runs float32 layers on the CPU with weights that it prepares once: batch norm is folded into them, and
/// they are stored in the layout of oneDNN's kernels, which also apply the residual and the activation. The
/// model's weights must not change while the cache exists.
class InferenceCache {
 public:
  /// Activates a cache for the layers that run on this thread.
  class Scope {
   public:
    explicit Scope(InferenceCache& cache);
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
    ~Scope();

   private:
    InferenceCache* outer_cache_;
  };

  /// Returns the active cache, or null if there is none or it does not support `input`.
  static InferenceCache* find_for(const at::Tensor& input);

  /// Returns activation(convolution(input) + residual). `layer` identifies the weights, which
  /// `compute_weights` returns on the first call. `residual` may be undefined.
  at::Tensor convolve(const void* layer, const Conv2dOptions& options,
                      const std::function<ConvWeights()>& compute_weights, const at::Tensor& input,
                      Activation activation = Activation::none, const at::Tensor& residual = {});

 private:
  struct Entry {
    ConvWeights weights;
    at::Tensor packed_weight;
    at::Tensor winograd_filters;
  };

  std::unordered_map<const void*, Entry> entries_;
};

}  // namespace headrace
