#include "distributed/gradient_reducer.hpp"

#include "core/experimental.hpp"
#include "distributed/gradient_stream.hpp"
#include "distributed/torch_pch.hpp"

namespace headrace {
namespace {

/// A bucket's capacity is a quarter of the model's elements, clamped to this range.
constexpr int64_t min_bucket_elements = 1 << 16;
constexpr int64_t max_bucket_elements = 1 << 22;

}  // namespace

/// Intercepts a parameter's gradient before autograd accumulates it. The hook also runs if the gradient is
/// undefined because a layer has already added it to the buffer.
struct GradientReducer::GradientHook : torch::autograd::FunctionPreHook {
  GradientHook(GradientReducer& reducer, at::Tensor buffer, size_t parameter_index, size_t bucket_index)
      : reducer(reducer),
        buffer(std::move(buffer)),
        parameter_index(parameter_index),
        bucket_index(bucket_index) {}

  torch::autograd::variable_list operator()(const torch::autograd::variable_list& gradients) override {
    reducer.has_received_gradient_[parameter_index] = true;
    if (gradients[0].defined()) reducer.deferred_gradients_.emplace_back(buffer, gradients[0]);
    if (buffer.is_cpu() || !is_experimental_cuda_enabled()) reducer.add_deferred_gradients();
    if (reducer.is_reducing_) {
      --reducer.buckets_[bucket_index].pending_count;
      reducer.start_ready_buckets();
    }
    return {at::Tensor()};
  }

  GradientReducer& reducer;
  at::Tensor buffer;
  size_t parameter_index;
  size_t bucket_index;
};

GradientReducer::GradientReducer(const std::vector<at::Tensor>& parameters, Collectives& collectives)
    : collectives_(collectives), has_received_gradient_(parameters.size()), offsets_{0} {
  for (const at::Tensor& parameter : parameters)
    offsets_.push_back(offsets_.back() + count_blocks(parameter) * block_size);
  gradients_ = at::zeros({offsets_.back()}, parameters.front().options());

  const int64_t bucket_capacity = std::clamp(offsets_.back() / 4, min_bucket_elements, max_bucket_elements);
  for (size_t index = parameters.size(); index-- > 0;) {
    if (buckets_.empty() ||
        slice_gradients(buckets_.back().first_parameter, buckets_.back().parameter_count).numel() >=
            bucket_capacity) {
      buckets_.emplace_back();
    }
    buckets_.back().first_parameter = index;
    ++buckets_.back().parameter_count;

    const at::Tensor& parameter = parameters[index];
    parameter.mutable_grad() = gradients_.as_strided(parameter.sizes(), parameter.strides(), offsets_[index]);
    accumulators_.push_back(torch::autograd::impl::gradient_edge(parameter));
    accumulators_.back().function->add_pre_hook(
        std::make_unique<GradientHook>(*this, parameter.grad(), index, buckets_.size() - 1));
  }
}

GradientReducer::~GradientReducer() {
  for (const torch::autograd::Edge& accumulator : accumulators_) accumulator.function->pre_hooks().clear();
}

void GradientReducer::add_deferred_gradients() {
  GradientStream::join();
  std::vector<at::Tensor> buffers;
  std::vector<at::Tensor> gradients;
  const auto deferred_pairs = std::exchange(deferred_gradients_, {});
  for (const auto& [buffer, gradient] : deferred_pairs) {
    // A single pair with mismatched strides would disable the multi-tensor kernel for the entire list.
    if (deferred_pairs.size() > 1 && gradient.layout() == at::kStrided &&
        gradient.strides() == buffer.strides()) {
      buffers.push_back(buffer);
      gradients.push_back(gradient);
    } else {
      buffer.add_(gradient);
    }
  }
  if (!buffers.empty()) at::_foreach_add_(buffers, gradients);
}

at::Tensor GradientReducer::slice_gradients(size_t first_parameter, size_t parameter_count) const {
  return gradients_.slice(0, offsets_[first_parameter], offsets_[first_parameter + parameter_count]);
}

void GradientReducer::start_ready_buckets() {
  for (; started_bucket_count_ < buckets_.size() && buckets_[started_bucket_count_].pending_count == 0;
       ++started_bucket_count_) {
    add_deferred_gradients();
    Bucket& bucket = buckets_[started_bucket_count_];
    bucket.work =
        collectives_.all_reduce_async(slice_gradients(bucket.first_parameter, bucket.parameter_count));
  }
}

void GradientReducer::backward(const at::Tensor& loss, const at::Tensor& loss_scale, bool should_all_reduce) {
  is_reducing_ = should_all_reduce && !collectives_.is_single_process();
  started_bucket_count_ = 0;
  for (Bucket& bucket : buckets_) bucket.pending_count = bucket.parameter_count;
  loss.backward(loss_scale.to(loss.scalar_type()));
  add_deferred_gradients();
  if (!is_reducing_) return;

  // Buckets with unused parameters never became ready during the backward pass.
  for (Bucket& bucket : buckets_) bucket.pending_count = 0;
  start_ready_buckets();
  for (Bucket& bucket : buckets_) collectives_.wait(*std::exchange(bucket.work, {}));
}

}  // namespace headrace
