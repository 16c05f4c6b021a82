#include "data/loader/collated_queue.hpp"

#include "core/error.hpp"
#include "core/random.hpp"
#include "image/array_pool.hpp"

namespace headrace {

CollatedQueue::CollatedQueue(const Source& source, const Sampler& sampler, const LoaderOptions& options)
    : source_(source), sampler_(sampler), options_(options) {
  const SamplerOptions& sampler_options = sampler.options();
  if (sampler_options.sharding_mode == ShardingMode::split_batch &&
      sampler_options.batch_size < sampler_options.world_size) {
    fail_input(
        "global_batch_size is {}, but each of the {} processes must collate at least one item; use {} or "
        "more",
        sampler_options.batch_size, sampler_options.world_size, sampler_options.world_size);
  }
}

Batch CollatedQueue::get_batch(Cursor cursor) {
  if (!pending_batches_.empty() && pending_batches_.front().slice.start != cursor) {
    pending_batches_.clear();
    workers_.reset();
  }
  if (!workers_) workers_ = source_.get_collated_dataset()->start_workers(options_);
  if (pending_batches_.empty()) request_batch(cursor);
  request_following_batches(pending_batches_.back().slice.next);

  const PendingBatch pending_batch = pending_batches_.front();
  pending_batches_.pop_front();
  Batch batch = pending_batch.slice.size > 0 ? workers_->receive_batch() : Batch();
  batch.slice = pending_batch.slice;
  batch.indices = pending_batch.indices;
  request_following_batches(pending_batches_.empty() ? batch.slice.next : pending_batches_.back().slice.next);
  return batch;
}

void CollatedQueue::request_batch(Cursor cursor) {
  const BatchSlice slice = sampler_.get_batch_slice(cursor);
  const Array indices = make_zero_array(DType::int64, {slice.size});
  BatchRequest request;
  for (int64_t slot = 0; slot < slice.size; ++slot) {
    const int64_t position = cursor.position + slice.offset + slot;
    const int64_t index = indices.get_data<int64_t>()[slot] =
        sampler_.get_sample_index({cursor.epoch, position});
    request.indices.push_back(source_.get_dataset_index(index));
    request.seeds.push_back(
        PhiloxGenerator(sampler_.options().seed, RngStream::augment, cursor.epoch, position).generate_bits());
  }
  if (slice.size > 0) workers_->submit_request(request);
  pending_batches_.push_back({slice, indices});
}

void CollatedQueue::request_following_batches(Cursor cursor) {
  // Every evaluation reads epoch 0.
  const bool is_evaluation = sampler_.options().sharding_mode == ShardingMode::batch_per_rank;
  while (pending_batches_.size() < workers_->get_capacity() && (!is_evaluation || cursor.epoch == 0)) {
    request_batch(cursor);
    cursor = pending_batches_.back().slice.next;
  }
}

}  // namespace headrace
