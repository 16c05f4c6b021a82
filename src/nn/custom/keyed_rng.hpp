#pragma once

#include <functional>
#include <map>
#include <span>

#include "distributed/torch_pch.hpp"

namespace headrace {

/// The position of one rank's slice of a global batch.
struct BatchPosition {
  uint64_t seed = 0;
  int64_t epoch = 0;
  int64_t batch_start = 0;  ///< The global batch's first position in the epoch.
  /// The index of the slice's first sample in the global batch.
  int64_t offset = 0;
  /// The number of samples in the slice.
  int64_t sample_count = 0;
};

/// Returns the seed of the generators that KeyedRng does not replace. It differs between steps and between
/// ranks.
uint64_t compute_step_seed(const BatchPosition& batch_position);

/// The counter-based random number generator of a user's module. Each value depends on the seed, the epoch,
/// the sample's position, the view, the operator and the element's index in the sample's tensor. It therefore
/// does not depend on how a batch is split into slices.
class KeyedRng {
 public:
  void begin_step(const BatchPosition& batch_position);
  /// Starts a forward pass whose `row_count` rows are the slice's samples for one or more views, view by
  /// view.
  void begin_pass(int64_t row_count);
  /// Starts a probe pass, which samples nothing and infers the batch axis of each operator's tensor. Two
  /// probes are required: one with distinct samples, and then one with fewer samples that are all equal.
  void begin_probe(int64_t row_count);

  /// Returns uniform int64 values of shape `sizes` for the operator `op_key`, or INT64_MAX values in a
  /// probe. `data`, if defined, is the tensor that they will mask. Returns an undefined tensor if the batch
  /// spans several axes.
  at::Tensor generate_bits(int64_t op_key, at::IntArrayRef sizes, at::Device device,
                           const at::Tensor& data = {});

  /// Calls `capture_graph`, which repeats the current step's passes in a CUDA graph. Returns a function that
  /// uploads the keys of a later step for that graph.
  std::function<void()> capture_step(at::Device device, const std::function<void()>& capture_graph);

 private:
  /// An operator's key, and the number of its earlier invocations in this pass.
  using OpInvocation = std::pair<int64_t, int64_t>;
  struct BatchAxis {
    std::optional<size_t> axis;   ///< If it is empty, the entire global batch shares the values.
    bool is_keyed = true;         ///< False if the batch spans several axes.
    bool is_interleaved = false;  ///< The sample index varies fastest along the axis, as in [T * N, C].
  };

  /// Identifies the keys of one invocation in any step: one for each row, or one for the global batch.
  struct KeyRequest {
    uint64_t stream_id;
    int64_t key_count;
    bool is_shared;
  };

  void infer_batch_axis(const OpInvocation& invocation, at::IntArrayRef sizes, const at::Tensor& data);
  BatchAxis get_batch_axis(const OpInvocation& invocation, at::IntArrayRef sizes) const;
  at::Tensor upload_keys(std::span<const KeyRequest> requests, at::Device device) const;
  at::Tensor make_row_keys(const OpInvocation& invocation, bool is_shared, at::Device device);
  at::Tensor get_multipliers(int64_t element_count, at::Device device);

  BatchPosition batch_position_;
  int64_t pass_index_ = 0;
  int64_t row_count_ = 0;
  bool is_probing_ = false;
  std::map<int64_t, int64_t> invocation_counts_;
  std::map<OpInvocation, std::vector<int64_t>> first_probe_sizes_;
  std::map<OpInvocation, BatchAxis> batch_axes_;
  at::Tensor multipliers_;
  std::vector<KeyRequest> step_requests_;
  at::Tensor unassigned_graph_keys_;  ///< During a capture, the rest of the graph's buffer of keys.
};

}  // namespace headrace
