#include "nn/custom/keyed_rng.hpp"

#include <ATen/record_function.h>

#include "core/random.hpp"
#include "distributed/torch_pch.hpp"
#include "nn/async_copy.hpp"

namespace headrace {

uint64_t compute_step_seed(const BatchPosition& batch_position) {
  return PhiloxGenerator(batch_position.seed, RngStream::model, batch_position.epoch,
                         batch_position.batch_start + batch_position.offset)
      .generate_bits();
}

void KeyedRng::begin_step(const BatchPosition& batch_position) {
  batch_position_ = batch_position;
  pass_index_ = 0;
  step_requests_.clear();
}

void KeyedRng::begin_pass(int64_t row_count) {
  ++pass_index_;
  row_count_ = row_count;
  is_probing_ = false;
  invocation_counts_.clear();
}

void KeyedRng::begin_probe(int64_t row_count) {
  begin_pass(row_count);
  is_probing_ = true;
}

void KeyedRng::infer_batch_axis(const OpInvocation& invocation, at::IntArrayRef sizes,
                                const at::Tensor& data) {
  const auto [first_probe, is_new] = first_probe_sizes_.try_emplace(invocation, sizes.vec());
  if (is_new) return;
  BatchAxis batch_axis;
  for (size_t axis = 0; axis < sizes.size(); ++axis) {
    if (sizes[axis] == first_probe->second[axis]) continue;
    if (batch_axis.axis || sizes[axis] % row_count_ != 0) batch_axis.is_keyed = false;
    batch_axis.axis = axis;
  }
  if (batch_axis.is_keyed && batch_axis.axis && data.defined() && sizes[*batch_axis.axis] > row_count_) {
    // Equal samples produce equal values, which reveals their order along the axis.
    const at::Tensor batch_first = data.transpose(0, static_cast<int64_t>(*batch_axis.axis));
    const auto compute_variation = [&](at::IntArrayRef split_sizes, int64_t sample_axis) {
      return batch_first.unflatten(0, split_sizes).diff(1, sample_axis).abs().sum().item<double>();
    };
    batch_axis.is_interleaved =
        compute_variation({-1, row_count_}, 1) < compute_variation({row_count_, -1}, 0);
  }
  batch_axes_.try_emplace(invocation, batch_axis);
}

KeyedRng::BatchAxis KeyedRng::get_batch_axis(const OpInvocation& invocation, at::IntArrayRef sizes) const {
  // A loop may run more iterations than it did in the probe.
  for (const OpInvocation& candidate : {invocation, OpInvocation{invocation.first, 0}}) {
    if (const auto it = batch_axes_.find(candidate); it != batch_axes_.end()) return it->second;
  }
  const bool is_per_sample = sizes.size() > 1 && sizes[0] % row_count_ == 0;
  return is_per_sample ? BatchAxis{.axis = 0} : BatchAxis{};
}

at::Tensor KeyedRng::upload_keys(std::span<const KeyRequest> requests, at::Device device) const {
  const int64_t sample_count = std::max<int64_t>(batch_position_.sample_count, 1);
  std::vector<int64_t> keys;
  for (const auto& [stream_id, key_count, is_shared] : requests) {
    for (int64_t row = 0; row < key_count; ++row) {
      const int64_t position =
          batch_position_.batch_start + (is_shared ? 0 : batch_position_.offset + row % sample_count);
      PhiloxGenerator generator(batch_position_.seed, RngStream::model, batch_position_.epoch, position,
                                mix_bits(stream_id + row / sample_count));
      keys.push_back(static_cast<int64_t>(generator.generate_bits()));
    }
  }
  // A graph does not contain this transfer, so a trace of the step must not report it.
  const at::DisableRecordFunctionGuard no_recording;
  return copy_to_device_async(at::tensor(keys, at::kLong), device);
}

at::Tensor KeyedRng::make_row_keys(const OpInvocation& invocation, bool is_shared, at::Device device) {
  const KeyRequest request{mix_bits(mix_bits(mix_bits(pass_index_) + invocation.first) + invocation.second),
                           is_shared ? 1 : row_count_, is_shared};
  step_requests_.push_back(request);
  if (!unassigned_graph_keys_.defined()) return upload_keys({&request, 1}, device);
  at::Tensor keys = unassigned_graph_keys_.narrow(0, 0, request.key_count);
  unassigned_graph_keys_ = unassigned_graph_keys_.slice(0, request.key_count);
  return keys;
}

std::function<void()> KeyedRng::capture_step(at::Device device, const std::function<void()>& capture_graph) {
  const std::vector<KeyRequest> requests = step_requests_;
  const at::Tensor graph_keys = unassigned_graph_keys_ = upload_keys(requests, device).clone();
  begin_step(batch_position_);
  capture_graph();
  unassigned_graph_keys_.reset();
  return [this, requests, graph_keys] { graph_keys.copy_(upload_keys(requests, graph_keys.device())); };
}

at::Tensor KeyedRng::get_multipliers(int64_t element_count, at::Device device) {
  if (!multipliers_.defined() || multipliers_.numel() < element_count || multipliers_.device() != device) {
    const at::Tensor table = at::empty({element_count}, at::kLong);
    std::generate_n(table.data_ptr<int64_t>(), element_count,
                    [generator = PhiloxGenerator(0, RngStream::model, 0, 0, 1)]() mutable {
                      return generator.generate_bits() | 1;
                    });
    multipliers_ = table.to(device);
  }
  return multipliers_.narrow(0, 0, element_count);
}

// This is multiply-shift hashing: a random key for the sample and the operator, times a random odd multiplier
// for the element's index. It takes one pass over the tensor, on any device.
at::Tensor KeyedRng::generate_bits(int64_t op_key, at::IntArrayRef sizes, at::Device device,
                                   const at::Tensor& data) {
  const OpInvocation invocation{op_key, invocation_counts_[op_key]++};
  if (is_probing_) {
    infer_batch_axis(invocation, sizes, data);
    return at::full(sizes, INT64_MAX, at::device(device).dtype(at::kLong));
  }
  const BatchAxis batch_axis = get_batch_axis(invocation, sizes);
  if (!batch_axis.is_keyed || (batch_axis.axis && sizes[*batch_axis.axis] % row_count_ != 0)) return {};
  const int64_t element_count = c10::multiply_integers(sizes);
  const at::Tensor row_keys = make_row_keys(invocation, !batch_axis.axis, device);
  if (row_keys.numel() == 1) return (row_keys * get_multipliers(element_count, device)).view(sizes);

  const size_t axis = *batch_axis.axis;
  const int64_t outer_size = c10::multiply_integers(sizes.slice(0, axis)) *
                             (batch_axis.is_interleaved ? sizes[axis] / row_count_ : 1);
  return (get_multipliers(element_count / row_count_, device).view({outer_size, 1, -1}) *
          row_keys.unsqueeze(1))
      .view(sizes);
}

}  // namespace headrace
