#include "data/loader/sampler.hpp"

#include <algorithm>
#include <atomic>
#include <cmath>
#include <numeric>

#include "core/error.hpp"
#include "core/random.hpp"
#include "data/loader/block_shuffle.hpp"

namespace headrace {

Sampler::Sampler(int64_t sample_count, SamplerOptions options)
    : sample_count_(sample_count),
      position_count_(options.draw_count > 0 ? options.draw_count : sample_count),
      options_(std::move(options)) {
  const auto& [batch_size, shuffle, drop_last, seed, rank, world_size, sharding_mode, weights, draw_count,
               group_by_width] = options_;
  if (sample_count < 1) fail_input("the dataset is empty; it must have at least one sample");
  if (batch_size < 1) fail_input("batch_size is {}; use 1 or more", batch_size);
  if (rank < 0 || rank >= world_size) {
    fail_input("rank is {}, but world_size is {}; rank must be from 0 to world_size - 1", rank, world_size);
  }
  if (draw_count < 0 || (draw_count > 0 && weights.empty()))
    fail_input("draws is {}; it must be positive, and requires weights", draw_count);
  if (get_steps_per_epoch() == 0) {
    fail_input("{} samples do not fill one global batch of {}; reduce batch_size, or add samples",
               position_count_, get_step_size());
  }
  if (weights.empty()) return;
  if (std::ssize(weights) != sample_count)
    fail_input("there are {} weights for {} samples; provide one weight per sample", weights.size(),
               sample_count);
  cumulative_weights_.resize(sample_count);
  std::partial_sum(weights.begin(), weights.end(), cumulative_weights_.begin());
  const double total_weight = cumulative_weights_.back();
  if (!std::isnormal(total_weight) || std::ranges::min(weights) < 0) {
    fail_input("the weights sum to {}; use finite weights of 0 or more, not all 0", total_weight);
  }
}

int64_t Sampler::get_unbucketed_index(Cursor cursor) const {
  if (!cumulative_weights_.empty()) {
    const double total_weight = cumulative_weights_.back();
    const double random_weight =
        PhiloxGenerator(options_.seed, RngStream::weighted_sampling, cursor.epoch, cursor.position)
            .sample_uniform(0, total_weight);
    return std::ranges::upper_bound(cumulative_weights_,
                                    std::min(random_weight, std::nextafter(total_weight, 0))) -
           cumulative_weights_.begin();
  }
  if (!options_.shuffle) return cursor.position;
  if (block_shuffle_) return block_shuffle_->get_sample_index(cursor.epoch, cursor.position);
  return Permutation(sample_count_,
                     PhiloxGenerator(options_.seed, RngStream::shuffle, cursor.epoch))(cursor.position);
}

struct Sampler::BucketWindow {
  /// Returns the offset in `sorted_indices` of `position`, which must be in this window.
  int64_t get_sorted_offset(int64_t position, int64_t batch_size) const {
    const auto [batch_index, slot] = std::lldiv(position - first_position, batch_size);
    return (batch_permutation ? (*batch_permutation)(batch_index) : batch_index) * batch_size + slot;
  }

  uint64_t sampler_id = 0;
  int64_t epoch = 0;
  int64_t first_position = 0;
  std::vector<int64_t> sorted_indices;
  std::optional<Permutation> batch_permutation;
};

void Sampler::set_bucket_function(BucketFunction bucket_function) {
  static std::atomic<uint64_t> instance_count = 0;
  bucket_function_ = std::move(bucket_function);
  instance_id_ = ++instance_count;
}

const Sampler::BucketWindow* Sampler::get_window(Cursor cursor) const {
  const int64_t batch_size = options_.batch_size;
  const int64_t end_position =
      position_count_ - (is_random() || options_.drop_last ? position_count_ % batch_size : 0);
  if (!bucket_function_ || cursor.position >= end_position) return nullptr;
  const int64_t first_position = cursor.position - cursor.position % (window_batch_count * batch_size);
  // A shared window would need a lock, which a fork could leave held.
  thread_local BucketWindow window;
  if (window.sampler_id == instance_id_ && window.epoch == cursor.epoch &&
      window.first_position == first_position)
    return &window;

  std::vector<int64_t> indices(std::min(window_batch_count * batch_size, end_position - first_position));
  for (int64_t i = 0; i < std::ssize(indices); ++i)
    indices[i] = get_unbucketed_index({cursor.epoch, first_position + i});
  const std::vector<int> buckets = bucket_function_(indices);
  std::vector<int64_t> sorted_indices(indices.size());
  std::iota(sorted_indices.begin(), sorted_indices.end(), 0);
  std::ranges::sort(sorted_indices, {}, [&](int64_t i) { return std::pair(buckets[i], i); });
  for (int64_t& entry : sorted_indices) entry = indices[entry];
  window = {instance_id_, cursor.epoch, first_position, std::move(sorted_indices)};
  if (is_random()) {
    window.batch_permutation.emplace(
        std::ssize(indices) / batch_size,
        PhiloxGenerator(options_.seed, RngStream::shuffle, cursor.epoch, first_position, /*substream=*/1));
  }
  return &window;
}

int64_t Sampler::get_sample_index(Cursor cursor) const {
  const BucketWindow* window = get_window(cursor);
  return window != nullptr
             ? window->sorted_indices[window->get_sorted_offset(cursor.position, options_.batch_size)]
             : get_unbucketed_index(cursor);
}

int64_t Sampler::sample_position(Cursor cursor, PhiloxGenerator generator) const {
  if (!block_shuffle_) return generator.sample_integer(position_count_);
  const BlockShuffle::Block block = block_shuffle_->find_block(cursor.epoch, cursor.position);
  return block.first_position + generator.sample_integer(block.end_position - block.first_position);
}

int64_t Sampler::get_substitute_index(Cursor cursor, int64_t failure_count) const {
  const BucketWindow* window = get_window(cursor);
  if (window == nullptr || failure_count >= std::ssize(window->sorted_indices)) {
    PhiloxGenerator generator(options_.seed, RngStream::substitute, cursor.epoch, cursor.position,
                              failure_count);
    return block_shuffle_ ? get_unbucketed_index({cursor.epoch, sample_position(cursor, generator)})
                          : generator.sample_integer(sample_count_);
  }
  const int64_t sorted_offset =
      window->get_sorted_offset(cursor.position, options_.batch_size) + failure_count;
  return window->sorted_indices[sorted_offset % std::ssize(window->sorted_indices)];
}

int64_t Sampler::get_step_size() const {
  return options_.batch_size *
         (options_.sharding_mode == ShardingMode::batch_per_rank ? options_.world_size : 1);
}

int64_t Sampler::count_remaining_steps(int64_t position) const {
  const int64_t remaining_count = std::max<int64_t>(position_count_ - position, 0);
  return (remaining_count + (options_.drop_last ? 0 : get_step_size() - 1)) / get_step_size();
}

BatchSlice Sampler::get_batch_slice(Cursor cursor) const {
  const int64_t step_count = count_remaining_steps(cursor.position);
  if (cursor.epoch < 0 || cursor.position < 0 || step_count == 0) {
    fail_input("no batch starts at position {} of epoch {}; an epoch has {} positions", cursor.position,
               cursor.epoch, position_count_);
  }
  const int64_t world_size = options_.world_size;
  const int64_t rank = options_.rank;
  const int64_t remaining_count = position_count_ - cursor.position;
  BatchSlice slice{.start = cursor, .global_size = std::min(get_step_size(), remaining_count)};
  if (options_.sharding_mode == ShardingMode::batch_per_rank) {
    slice.offset = std::min(rank * options_.batch_size, slice.global_size);
    slice.size = std::min(options_.batch_size, slice.global_size - slice.offset);
  } else {
    // Reserve one sample per rank for every later step, if enough samples remain.
    if (remaining_count >= step_count * world_size)
      slice.global_size = std::min(slice.global_size, remaining_count - (step_count - 1) * world_size);
    const auto [base_size, remainder] = std::lldiv(slice.global_size, world_size);
    slice.offset = rank * base_size + std::min<int64_t>(rank, remainder);
    slice.size = base_size + (rank < remainder ? 1 : 0);
  }
  slice.next = step_count == 1 ? Cursor{cursor.epoch + 1, 0}
                               : Cursor{cursor.epoch, cursor.position + slice.global_size};
  return slice;
}

}  // namespace headrace
