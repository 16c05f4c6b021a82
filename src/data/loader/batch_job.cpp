#include "data/loader/batch_job.hpp"

#include "core/error.hpp"
#include "data/sources/prefetch_hint.hpp"
#include "image/array_pool.hpp"

namespace headrace {
namespace {

std::vector<int64_t> collect_indices_to_read(const LoaderContext& context, const Executor& executor,
                                             const BatchSlice& slice) {
  std::vector<int64_t> indices;
  for (int64_t slot = 0; slot < slice.size; ++slot) {
    const int64_t index =
        context.sampler.get_sample_index({slice.start.epoch, slice.start.position + slice.offset + slot});
    const bool is_cached =
        (context.cache && context.cache->find(index) != nullptr) || executor.get_cached_size(index);
    // With MixUp or CutMix, each sample is read a second time, as the mix sample of the next position.
    if (!is_cached || context.options.use_reduced_decode || context.options.returns_attachments)
      indices.insert(indices.end(), context.traits.mixes_labels ? 2 : 1, index);
  }
  return indices;
}

}  // namespace

BatchJob::BatchJob(const LoaderContext& context, Executor& executor, const BatchSlice& slice,
                   std::vector<int64_t> sample_indices)
    : context_(context),
      executor_(executor),
      slice_(slice),
      sample_indices_(std::move(sample_indices)),
      failed_slot_(get_slot_count() + 1) {
  batch_.slice = slice;
  batch_.indices = make_zero_array(DType::int64, {slice.size});
  batch_.targets =
      BatchTargets::allocate(context.source->get_target_fields(), slice.size, context.mixed_class_count,
                             std::ssize(context.source->get_class_names()));
  batch_.view_transforms.resize(slice.size);
  if (context.options.returns_attachments) batch_.attachments.resize(slice.size);
  if (context.width_bucketer) batch_.widths = make_zero_array(DType::int64, {slice.size});
  for (size_t view_index = 0; context.width_bucketer && view_index < context.views.size(); ++view_index)
    batch_.has_variable_width |= context.width_bucketer->has_variable_width(view_index);
  if (context.shard_prefetcher && sample_indices_.empty())
    shard_handles_ = context.shard_prefetcher->prefetch_shards(context.sampler, slice);
  // A bucketed sampler reads image headers to compute its indices, which must happen on the worker threads.
  if (!context.sampler.is_bucketed() && sample_indices_.empty())
    prefetch_handle_ =
        prefetch_samples(*context.source, [&] { return collect_indices_to_read(context, executor, slice); });
}

int BatchJob::pad_text_line(PlannedSample& sample) {
  if (!has_padded_widths_) {
    // This runs outside the lock, so that the threads read the image headers in parallel.
    std::vector<int> widths = context_.width_bucketer->compute_padded_widths(context_.sampler, slice_);
    const std::lock_guard lock(mutex_);
    if (!has_padded_widths_) padded_widths_ = std::move(widths);
    has_padded_widths_ = true;
  }
  return context_.width_bucketer->pad_plans(sample.index, sample.plans, padded_widths_);
}

// The first planned sample determines the batch's shape.
BatchWriter& BatchJob::get_writer(const PlannedSample& sample) {
  if (!has_writer_) {
    const std::lock_guard lock(mutex_);
    if (!has_writer_) {
      shape_ = {.sample_count = slice_.size, .has_masks = context_.source->get_target_fields().has_mask};
      for (const Plan& plan : sample.plans) shape_.views.push_back({plan.size, plan.channel_count});
      writer_ = executor_.begin_batch(shape_);
      has_writer_ = true;
    }
  }
  for (size_t i = 0; i < shape_.views.size(); ++i) {
    const Plan& plan = sample.plans[i];
    const ViewShape& expected_shape = shape_.views[i];
    if (expected_shape == ViewShape{plan.size, plan.channel_count}) continue;
    if (context_.width_bucketer && plan.size.height != expected_shape.size.height) {
      fail_input(
          "{} has height {} after the transforms, but another text line in its batch has height {}; "
          "resize all lines to the same height with ResizeHeight",
          context_.source->get_sample_name(sample.index), plan.size.height, expected_shape.size.height);
    }
    fail_input(
        "{} has {}x{} pixels and {} channels after the transforms, but another image in its batch has "
        "{}x{} pixels and {} channels; add a transform with a fixed output size, such as CenterCrop or "
        "Resize with [height, width]",
        context_.source->get_sample_name(sample.index), plan.size.width, plan.size.height, plan.channel_count,
        expected_shape.size.width, expected_shape.size.height, expected_shape.channel_count);
  }
  return *writer_;
}

void BatchJob::write_targets(int64_t slot, PlannedSample& sample) {
  batch_.indices.get_data<int64_t>()[slot] = sample.index;
  batch_.view_transforms[slot] = sample.view_transform;
  if (!batch_.attachments.empty()) {
    GeometricTargets& geometry = sample.targets.geometry;
    batch_.attachments[slot] = {
        {.keypoints = std::move(geometry.keypoints), .attachments = std::move(geometry.attachments)},
        std::move(sample.first_view_plans)};
  }
  batch_.targets.collate(slot, std::move(sample.targets), sample.mixed_labels);
  if (sample.skipped_samples.empty()) return;
  const std::lock_guard lock(mutex_);
  batch_.substituted_slots.push_back(slot);
  std::ranges::move(sample.skipped_samples, std::back_inserter(skipped_samples_));
}

void BatchJob::fill_slot(int worker_index, SamplePlanner& planner, int64_t slot) noexcept {
  if (slot > failed_slot_) return;
  const bool is_empty_slice = slice_.size == 0;
  planner.set_sample_indices(sample_indices_);
  try {
    planner.visit_sample(
        {slice_.start.epoch, slice_.start.position + (is_empty_slice ? 0 : slice_.offset + slot)},
        [&](PlannedSample& sample, PlanInputs& inputs) {
          const int width = context_.width_bucketer ? pad_text_line(sample) : 0;
          BatchWriter& writer = get_writer(sample);
          if (is_empty_slice) return;
          writer.write_sample(worker_index, slot, sample.plans, inputs);
          write_targets(slot, sample);
          if (batch_.widths) batch_.widths.get_data<int64_t>()[slot] = width;
        });
  } catch (...) {
    record_exception(slot);
  }
}

void BatchJob::finish_batch() noexcept {
  prefetch_handle_ = nullptr;
  if (get_slot_count() > failed_slot_) return;
  try {
    // Destroying the writer now frees its memory for later batches while this batch waits in the queue.
    BatchImages images = std::exchange(writer_, nullptr)->finish_batch();
    needs_retry_ = images.needs_retry;
    batch_.views = std::move(images.views);
    batch_.targets.masks = std::move(images.masks);
    std::ranges::sort(batch_.substituted_slots);
  } catch (...) {
    record_exception(get_slot_count());
  }
}

void BatchJob::record_exception(int64_t slot) {
  const std::lock_guard lock(mutex_);
  if (slot > failed_slot_) return;
  failed_slot_ = slot;
  exception_ = std::current_exception();
}

Batch BatchJob::release_batch(std::vector<SkippedSample>& skipped_samples) {
  if (exception_) std::rethrow_exception(std::exchange(exception_, nullptr));
  skipped_samples = std::move(skipped_samples_);
  return std::move(batch_);
}

}  // namespace headrace
