#include "data/loader/width_bucketing.hpp"

#include <algorithm>
#include <bit>

#include "core/error.hpp"
#include "data/external/request_queue.hpp"
#include "data/transforms/transform_context.hpp"
#include "image/codecs/decoder.hpp"

namespace headrace {
namespace {

// Sentinel values in the table of image sizes.
constexpr Size unknown_size{0, 0};
constexpr Size pending_size{0, 1};
constexpr Size corrupt_size{0, 2};

static_assert(std::atomic<Size>::is_always_lock_free);

class HeaderReader {
 public:
  Size read_image_size(const Source& source, int64_t sample_index) {
    try {
      return decoder_.open(source.read_sample(sample_index, file_buffer_).image);
    } catch (const InputError&) {
      return corrupt_size;
    } catch (const CallbackError& error) {
      if (!error.is_skippable) throw;
      return corrupt_size;
    }
  }

 private:
  Buffer file_buffer_;
  Decoder decoder_;
};

}  // namespace

int round_up_to_bucket(int width) {
  const int granularity = std::max(16, static_cast<int>(std::bit_floor<unsigned>(width)) / 4);
  return (width + granularity - 1) / granularity * granularity;
}

WidthBucketer::WidthBucketer(SourcePtr source, std::vector<TransformList> views, uint64_t seed)
    : source_(std::move(source)), views_(std::move(views)), seed_(seed), image_sizes_(source_->size()) {
  for (size_t view_index = 0; view_index < views_.size(); ++view_index)
    has_variable_width_.push_back(compute_output_width({1024, 1024}, view_index, {}) !=
                                  compute_output_width({4096, 1024}, view_index, {}));
}

std::vector<Size> WidthBucketer::get_image_sizes(std::span<const int64_t> indices) const {
  HeaderReader reader;
  // Threads that need the same samples divide the reads among them. No thread waits: a header that is still
  // pending after all are claimed is read a second time.
  for (const int64_t sample_index : indices) {
    Size cached_size = image_sizes_[sample_index];
    if (cached_size == unknown_size &&
        image_sizes_[sample_index].compare_exchange_strong(cached_size, pending_size))
      image_sizes_[sample_index] = reader.read_image_size(*source_, sample_index);
  }
  std::vector<Size> sizes;
  sizes.reserve(indices.size());
  for (const int64_t sample_index : indices) {
    if (image_sizes_[sample_index].load() == pending_size)
      image_sizes_[sample_index] = reader.read_image_size(*source_, sample_index);
    sizes.push_back(image_sizes_[sample_index]);
  }
  return sizes;
}

int WidthBucketer::compute_output_width(Size image_size, size_t view_index, Cursor cursor) const {
  if (image_size == corrupt_size) return 0;
  // The generator has the same key as in SamplePlanner, so the transforms sample the same parameters.
  TransformContext context{
      .plan = Plan(0, image_size, source_->get_channel_count()),
      .generator = PhiloxGenerator(seed_, RngStream::augment, cursor.epoch, cursor.position, view_index),
      .batch_generator = PhiloxGenerator(seed_, RngStream::mix)};
  try {
    context.apply_transforms(views_[view_index]);
  } catch (const InputError&) {
    return 0;
  }
  return context.plan.size.width <= max_line_width ? context.plan.size.width : 0;
}

std::vector<int> WidthBucketer::compute_buckets(std::span<const int64_t> indices) const {
  std::vector<int> buckets;
  buckets.reserve(indices.size());
  for (const Size size : get_image_sizes(indices))
    buckets.push_back(round_up_to_bucket(compute_output_width(size, 0, {})));
  return buckets;
}

std::vector<int> WidthBucketer::compute_padded_widths(const Sampler& sampler, const BatchSlice& slice) const {
  const bool is_batch_per_rank = sampler.options().sharding_mode == ShardingMode::batch_per_rank;
  // A rank without a batch plans the step's first sample to determine the shape.
  const int64_t first_position =
      slice.start.position + (is_batch_per_rank && slice.size > 0 ? slice.offset : 0);
  std::vector<int64_t> indices(is_batch_per_rank ? std::max<int64_t>(slice.size, 1) : slice.global_size);
  for (int64_t i = 0; i < std::ssize(indices); ++i)
    indices[i] = sampler.get_sample_index({slice.start.epoch, first_position + i});

  std::vector<int> widths(views_.size());
  for (size_t view_index = 0; view_index < views_.size(); ++view_index) {
    if (!has_variable_width_[view_index]) continue;
    int max_width = 1;
    int64_t position = first_position;
    for (const Size size : get_image_sizes(indices))
      max_width =
          std::max(max_width, compute_output_width(size, view_index, {slice.start.epoch, position++}));
    widths[view_index] = round_up_to_bucket(max_width);
  }
  return widths;
}

int WidthBucketer::pad_plans(int64_t sample_index, std::span<Plan> plans, std::span<const int> widths) const {
  int unpadded_width = 0;
  for (size_t view_index = 0; view_index < plans.size(); ++view_index) {
    Plan& plan = plans[view_index];
    if (has_variable_width_[view_index] && plan.size.width > max_line_width) {
      fail_input(
          "{} becomes {} pixels wide, which exceeds the limit of {} for a text line; split it, or set "
          "max_width in ResizeHeight",
          source_->get_sample_name(sample_index), plan.size.width, max_line_width);
    }
    const Size padded_size{has_variable_width_[view_index] ? widths[view_index] : plan.size.width,
                           plan.size.height};
    // Only the substitute for a corrupt image can be wider than its batch.
    if (plan.size.width > padded_size.width) plan.add_resize(padded_size, Interpolation::bilinear, true);
    if (view_index == 0) unpadded_width = plan.size.width;
    plan.add_padded_crop(Rect::from_size(padded_size), PaddingMode::constant, {});
  }
  return unpadded_width;
}

}  // namespace headrace
