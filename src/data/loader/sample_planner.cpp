#include "data/loader/sample_planner.hpp"

#include <bit>

#include "core/error.hpp"
#include "image/mask.hpp"

namespace headrace {
namespace {

constexpr size_t max_substitute_count = 100;
// Each Mosaic or BoxMixUp multiplies the number of images that the preceding transforms read.
constexpr int max_extra_sample_count = 255;

std::string describe_channel_mismatch(int image_channel_count, int dataset_channel_count) {
  return fmt::format("this image has {} channel{}, but the dataset has {}; {}", image_channel_count,
                     image_channel_count == 1 ? "" : "s", dataset_channel_count,
                     image_channel_count > dataset_channel_count
                         ? fmt::format("set channels to {} to read only the first {} of every image",
                                       dataset_channel_count, dataset_channel_count)
                         : "store the same channels in every image");
}

}  // namespace

void SamplePlanner::visit_sample(Cursor cursor,
                                 const std::function<void(PlannedSample&, PlanInputs&)>& callback,
                                 std::vector<std::vector<SampledParameters>>* sampled_parameters) {
  cursor_ = cursor;
  corrupt_positions_.clear();
  planned_sample_.skipped_samples.clear();
  for (;;) {
    try {
      plan_sample(sampled_parameters);
      callback(planned_sample_, *this);
      return;
    } catch (const CorruptSampleError& error) {
      const std::string& reason = error.sample.reason;
      if (context_.options.on_error == OnError::raise)
        fail_input("{}; repair or remove it, or set on_error to skip", reason);
      if (corrupt_positions_.size() == max_substitute_count)
        fail_input("{}; {} consecutive substitutes were also corrupt, so check the dataset", reason,
                   max_substitute_count);
      corrupt_positions_.push_back(error.position);
      if (error.position == cursor.position) planned_sample_.skipped_samples.push_back(error.sample);
    }
  }
}

void SamplePlanner::plan_sample(std::vector<std::vector<SampledParameters>>* sampled_parameters) {
  open_image_count_ = 0;
  extra_sample_count_ = 0;
  primary_pixels_ = {};
  planned_sample_.plans.clear();
  planned_sample_.first_view_plans.clear();
  if (sampled_parameters != nullptr) sampled_parameters->assign(context_.views.size(), {});
  InputImage& primary_image = images_[open_image(cursor_.position)];
  planned_sample_.index = primary_image.index;
  for (size_t view_index = 0; view_index < context_.views.size(); ++view_index) {
    try {
      TransformContext view_context =
          plan_view(cursor_.position, view_index, context_.view_substreams[view_index], nullptr,
                    sampled_parameters != nullptr ? &(*sampled_parameters)[view_index] : nullptr);
      planned_sample_.plans.push_back(std::move(view_context.plan));
      if (view_index == 0) planned_sample_.mixed_labels = std::move(view_context.labels);
    } catch (const InputError& error) {
      fail_input("{}: {}", context_.source->get_sample_name(primary_image.index), error.what());
    }
  }
  // The image retains the mask, which the executor reads later.
  planned_sample_.targets =
      std::exchange(primary_image.sample.targets, {.mask = primary_image.sample.targets.mask});
  planned_sample_.targets.geometry = std::exchange(planned_sample_.plans.front().geometry, {});
  planned_sample_.view_transform = {primary_image.size, planned_sample_.plans.front().image_to_view};
  if (context_.options.returns_attachments)
    planned_sample_.first_view_plans.push_back(std::make_shared<Plan>(planned_sample_.plans.front()));

  // A mask has the full size of its image, and a mix sample must have the same pixels as at its own position.
  if (context_.options.use_reduced_decode && !context_.traits.mixes_labels &&
      !context_.traits.calls_user_function && primary_image.sample.targets.mask.data == nullptr)
    select_decode_reductions();
}

void SamplePlanner::select_decode_reductions() {
  for (size_t i = 0; i < open_image_count_; ++i)
    images_[i].reduction = images_[i].decoder.supports_reduction() ? 8 : 1;
  for (Plan& view_plan : planned_sample_.plans) {
    view_plan.for_each_source_plan([&](const Plan& plan) {
      int& reduction = images_[plan.source_index].reduction;
      reduction = std::min(reduction, plan.compute_max_reduction());
    });
  }
  for (Plan& view_plan : planned_sample_.plans)
    view_plan.for_each_source_plan(
        [&](Plan& plan) { plan.apply_reduction(images_[plan.source_index].reduction); });
}

TransformContext SamplePlanner::plan_view(int64_t position, size_t view_index, uint64_t substream,
                                          const Transform* stop_before,
                                          std::vector<SampledParameters>* sampled_parameters) {
  const SamplerOptions& sampler_options = context_.sampler.options();
  const int source_index = open_image(position);
  const InputImage& image = images_[source_index];
  const int64_t batch_start = position - position % sampler_options.batch_size;
  TransformContext transform_context{
      .plan = Plan(source_index, image.size, context_.source->get_channel_count(), image.sample_type,
                   context_.source->get_value_range(image.sample_type)),
      .generator =
          PhiloxGenerator(sampler_options.seed, RngStream::augment, cursor_.epoch, position, substream),
      .batch_generator =
          PhiloxGenerator(sampler_options.seed, RngStream::mix, cursor_.epoch, batch_start, view_index),
      .labels = {{image.sample.targets.label}},
      .epoch = cursor_.epoch,
      .epoch_count = context_.options.epoch_count.value_or(0),
      .sampled_parameters = sampled_parameters,
      .stop_before = stop_before};
  if (context_.traits.mixes_labels) {
    transform_context.content_key =
        mix_bits(PhiloxGenerator(transform_context.generator).generate_bits() + image.index);
    const int64_t next_position = position > batch_start ? position
                                                         : std::min(batch_start + sampler_options.batch_size,
                                                                    context_.sampler.position_count());
    transform_context.plan_mix_sample = [this, next_position, view_index](const Transform& mix_transform) {
      return this->plan_view(next_position - 1, view_index, context_.view_substreams[view_index],
                             &mix_transform, nullptr);
    };
  }
  if (context_.traits.combines_samples) {
    transform_context.plan_extra_sample = [this, view_index](const Transform& combining_transform,
                                                             uint64_t key) {
      if (++extra_sample_count_ > max_extra_sample_count)
        fail_input(
            "the transforms combine over {} other images into one sample; use fewer Mosaic and "
            "BoxMixUp transforms",
            max_extra_sample_count);
      return this->plan_view(context_.sampler.sample_position(cursor_, PhiloxGenerator(key, RngStream::mix)),
                             view_index, key, &combining_transform, nullptr);
    };
  }
  if (context_.traits.calls_user_function) {
    transform_context.run_user_function = [this, view_index, index = image.index](
                                              TransformContext& current_context, const UserFunction& function,
                                              auto key) {
      run_user_function(current_context, function, key, index, view_index == 0);
    };
  }
  transform_context.plan.geometry = image.sample.targets.geometry;
  transform_context.apply_transforms(context_.views[view_index]);
  return transform_context;
}

int64_t SamplePlanner::get_sample_index(int64_t position) const {
  if (!sample_indices_.empty()) return sample_indices_[position];
  const auto failure_count = std::ranges::count(corrupt_positions_, position);
  if (failure_count == 0) return context_.sampler.get_sample_index({cursor_.epoch, position});
  return context_.sampler.get_substitute_index({cursor_.epoch, position}, failure_count);
}

int SamplePlanner::open_image(int64_t position) {
  for (size_t i = 0; i < open_image_count_; ++i) {
    if (images_[i].position == position) return static_cast<int>(i);
  }
  if (open_image_count_ == images_.size()) images_.emplace_back();
  InputImage& image = images_[open_image_count_];
  image.position = position;
  image.index = get_sample_index(position);
  image.reduction = 1;

  const Source& source = *context_.source;
  const TargetFields fields = source.get_target_fields();
  const ImageView* mask =
      fields.has_mask && context_.cache ? context_.cache->find(context_.get_mask_key(image.index)) : nullptr;
  const bool needs_only_image =
      (!fields.has_mask || mask != nullptr) && !fields.has_text && !context_.options.returns_attachments;
  std::optional<Size> cached_size;
  image.decoded_pixels = {};
  if (needs_only_image && !context_.options.use_reduced_decode) {
    if (const ImageView* cached_pixels = context_.cache ? context_.cache->find(image.index) : nullptr) {
      image.decoded_pixels = *cached_pixels;
      cached_size = cached_pixels->region.size();
    } else if (executor_ != nullptr && !context_.traits.calls_user_function) {
      cached_size = executor_->get_cached_size(image.index);
    }
  }
  image.is_file_read = false;
  if (cached_size) {
    image.sample = {.targets = source.get_targets(image.index)};
    if (mask != nullptr) image.sample.targets.mask = *mask;
    image.size = *cached_size;
    // An executor caches only uint8 images, which is also the type of an empty view.
    image.sample_type = image.decoded_pixels.sample_type;
    return static_cast<int>(open_image_count_++);
  }
  image.sample = read_sample(image);
  if (fields.has_mask) validate_and_cache_mask(image);
  return static_cast<int>(open_image_count_++);
}

Sample SamplePlanner::read_sample(InputImage& image) const {
  const Source& source = *context_.source;
  Sample sample;
  try {
    sample = source.read_sample(image.index, image.file_buffer);
  } catch (const InputError& error) {
    throw CorruptSampleError{image.position, {image.index, error.what()}};
  } catch (const CallbackError& error) {
    if (context_.options.on_error == OnError::raise || !error.is_skippable) throw;
    throw CorruptSampleError{image.position, {image.index, error.what()}};
  }
  try {
    if (context_.cache && sample.image.index.empty())
      sample.image.index =
          context_.cache->find_seek_index(context_.get_seek_index_key(image.index), sample.image.file);
    image.size = image.decoder.open(sample.image, context_.decode_mode);
  } catch (const InputError& error) {
    throw_corrupt_sample(image, error.what());
  }
  const int channel_count = image.decoder.get_channel_count();
  if (const int expected_count = source.get_channel_count();
      channel_count != expected_count && !(channel_count == 1 && expected_count == 3))
    throw_corrupt_sample(image, describe_channel_mismatch(channel_count, expected_count));
  image.decoded_pixels = sample.image.pixels;
  image.sample_type = image.decoder.get_sample_type();
  image.is_file_read = true;
  return sample;
}

std::string SamplePlanner::find_mask_error(const ImageView& mask, Size image_size) const {
  if (mask.region != Rect::from_size(image_size)) return "the mask and the image differ in size";
  std::string error_message;
  if (const auto class_count = static_cast<uint32_t>(context_.options.one_hot_class_count); class_count > 0) {
    for_each_run(mask, [&](const MaskRun& run) {
      if (run.value < class_count || run.value == get_ignore_value(mask.channel_count) ||
          !error_message.empty())
        return;
      error_message = fmt::format("its mask has the label {} at ({}, {}), but one_hot is only {}", run.value,
                                  run.x, run.y, class_count);
    });
  }
  return error_message;
}

void SamplePlanner::validate_and_cache_mask(const InputImage& image) const {
  const ImageView& mask = image.sample.targets.mask;
  if (const std::string error_message = find_mask_error(mask, image.size); !error_message.empty())
    throw_corrupt_sample(image, error_message);
  const int64_t key = context_.get_mask_key(image.index);
  if (void* storage =
          context_.cache ? context_.cache->reserve_entry(key, image.size, mask.channel_count) : nullptr)
    context_.cache->fill_entry(key, storage, mask);
}

void SamplePlanner::throw_corrupt_sample(const InputImage& image, std::string_view reason) const {
  throw CorruptSampleError{
      image.position,
      {image.index, fmt::format("{}: {}", context_.source->get_sample_name(image.index), reason)}};
}

int64_t SamplePlanner::get_cache_key(const InputImage& image) const {
  if (image.position == function_output_position) return -1;
  return image.index * context_.get_keys_per_sample() + std::countr_zero<unsigned>(image.reduction);
}

SourceImage SamplePlanner::get_source_image(const Plan& plan) {
  InputImage& image = images_[plan.source_index];
  // The executor may now reuse the image's decoder, which invalidates the decoded pixels.
  if (plan.source_index == 0) primary_pixels_ = {};
  if (!image.is_file_read || image.decoded_pixels.data != nullptr)
    return {.key = get_cache_key(image),
            .size = image.size,
            .channel_count = image.decoded_pixels.channel_count,
            .pixels = image.decoded_pixels};
  return {.key = get_cache_key(image),
          .size = image.decoder.size(image.reduction),
          .channel_count = image.decoder.get_channel_count(),
          .reduction = image.reduction,
          .decoder = &image.decoder,
          .file = image.sample.image.file};
}

ImageView SamplePlanner::decode_region(InputImage& image, Rect region) {
  // The executor has cached this image, but runs the plan on the host, because it mixes in another image.
  if (!image.is_file_read && image.decoded_pixels.data == nullptr)
    image.sample.image = read_sample(image).image;
  if (image.decoded_pixels.data != nullptr) return image.decoded_pixels;
  if (DecodedCache* cache = context_.cache.get()) {
    const int64_t key = get_cache_key(image);
    if (const ImageView* cached_pixels = cache->find(key)) return *cached_pixels;
    const Size size = image.decoder.size(image.reduction);
    const int pixel_bytes = image.decoder.get_channel_count() * get_sample_bytes(image.sample_type);
    const bool is_indexable = image.decoder.is_indexable() && image.sample.image.index.empty();
    if (void* storage =
            cache->reserve_entry(key, size, pixel_bytes, is_indexable ? image.sample.image.file.size() : 0)) {
      try {
        return *cache->fill_entry(key, storage, image.decoder.decode(Rect::from_size(size), image.reduction));
      } catch (const InputError&) {  // NOLINT(bugprone-empty-catch)
        // The corruption may be outside `region`. As without a cache, only the decode of `region` decides
        // whether the sample is corrupt.
      }
    } else if (is_indexable && region != Rect::from_size(size)) {
      attach_seek_index(image);
    }
  }
  try {
    return image.decoder.decode(region, image.reduction);
  } catch (const InputError& error) {
    throw_corrupt_sample(image, error.what());
  }
}

void SamplePlanner::attach_seek_index(InputImage& image) const {
  StoredImage& stored_image = image.sample.image;
  stored_image.index =
      context_.cache->add_seek_index(context_.get_seek_index_key(image.index), stored_image.file, [&] {
        try {
          return image.decoder.build_index();
        } catch (const InputError&) {
          // As without an index, only the decode of a region decides whether the sample is corrupt.
          return std::vector<uint8_t>();
        }
      });
  if (!stored_image.index.empty()) image.decoder.open(stored_image, context_.decode_mode);
}

ImageView SamplePlanner::get_pixels(const Plan& plan) {
  if (plan.source_index != 0) return decode_region(images_[plan.source_index], plan.compute_source_region());
  if (primary_pixels_.data == nullptr) {
    Rect region;
    for (Plan& view_plan : planned_sample_.plans) {
      view_plan.for_each_source_plan([&](const Plan& source_plan) {
        if (source_plan.source_index == 0)
          region = get_bounding_rect(region, source_plan.compute_source_region());
      });
    }
    primary_pixels_ = decode_region(images_.front(), region);
  }
  return primary_pixels_;
}

}  // namespace headrace
