#include "image/cuda/input_stager.hpp"

#include <ranges>

#include "core/error.hpp"
#include "image/cuda/jpeg/batch_builder.hpp"

namespace headrace::cuda {
namespace {

// A batch of larger images would need gigabytes of host and device memory, so their pixels are never
// uploaded.
constexpr int64_t max_upload_pixel_count = int64_t{1} << 22;

// The number of recent transfers that are searched for an image, which the next sample's Mix reads again.
constexpr int transfer_lookback_count = 4;

// Returns null data if the image is corrupt. The corruption may be outside the requested region, and only
// that region determines whether the sample fails, as on the CPU.
ImageView try_decode_full_image(const SourceImage& image) {
  if (image.decoder == nullptr) return image.pixels;
  try {
    return image.decoder->decode(Rect::from_size(image.size), image.reduction);
  } catch (const InputError&) {
    return {};
  }
}

}  // namespace

Bitmap make_contiguous_bitmap(size_t offset, Rect region, int channel_count) {
  const int stride = region.width * channel_count;
  return {nullptr,
          static_cast<int64_t>(offset) - int64_t{region.y} * stride - int64_t{region.x} * channel_count,
          channel_count, stride, channel_count};
}

Bitmap stage_pixels(StagingBuffer& staging, const ImageView& pixels, Rect region) {
  const size_t offset =
      staging.append(pixels.at(region.x, region.y), static_cast<size_t>(region.width) * pixels.channel_count,
                     region.height, pixels.stride);
  return make_contiguous_bitmap(offset, region, pixels.channel_count);
}

void InputStager::stage_views(std::span<const Plan> plans, PlanInputs& inputs,
                              std::vector<InputBinding>& bindings) {
  const auto reads_other_source = [&](const Plan& plan) {
    return plan.get_mosaic() != nullptr || plan.source_index != plans.front().source_index;
  };
  if (std::ranges::any_of(plans, reads_other_source)) {
    for (const Plan& plan : plans) stage_plan_inputs(plan, inputs, bindings);
    return;
  }
  const SourceImage image = inputs.get_source_image(plans.front());
  ImageTransfer* shared_transfer = find_or_create_transfer(image, plans, inputs);
  for (const Plan& plan : plans) {
    bindings.push_back(shared_transfer != nullptr ? InputBinding{plan.get_source_stage(), shared_transfer}
                                                  : resample_on_host(plan, inputs));
    stage_mix_inputs(plan, inputs, bindings);
  }
}

void InputStager::stage_plan_inputs(const Plan& plan, PlanInputs& inputs,
                                    std::vector<InputBinding>& bindings) {
  if (plan.get_mosaic() == nullptr) return stage_views({&plan, 1}, inputs, bindings);
  for (const Tile& tile : plan.get_mosaic()->tiles) stage_plan_inputs(tile.plan, inputs, bindings);
  stage_mix_inputs(plan, inputs, bindings);
}

void InputStager::stage_mix_inputs(const Plan& plan, PlanInputs& inputs,
                                   std::vector<InputBinding>& bindings) {
  for (const Stage& stage : plan.stages) {
    if (const auto* mix = std::get_if<Mix>(&stage)) stage_views({mix->other.get(), 1}, inputs, bindings);
  }
}

ImageTransfer* InputStager::find_or_create_transfer(const SourceImage& image, std::span<const Plan> plans,
                                                    PlanInputs& inputs) {
  Rect region;
  for (const Plan& plan : plans) region = get_bounding_rect(region, plan.compute_source_region());
  for (ImageTransfer& previous_transfer :
       transfers_ | std::views::reverse | std::views::take(transfer_lookback_count)) {
    if (image.key >= 0 && previous_transfer.key == image.key &&
        get_bounding_rect(previous_transfer.region, region) == previous_transfer.region)
      return &previous_transfer;
  }
  std::optional<ImageTransfer> transfer = create_transfer(image, plans.front(), region, inputs);
  return transfer ? &transfers_.emplace_back(*std::move(transfer)) : nullptr;
}

std::optional<ImageTransfer> InputStager::create_transfer(const SourceImage& image, const Plan& plan,
                                                          Rect region, PlanInputs& inputs) {
  const bool is_large = image.size.get_area() > max_upload_pixel_count;
  // Only the JPEG kernels can bring a large image into the device cache.
  if (is_large && dependencies_.policy == nullptr) return {};
  ImageTransfer transfer{
      .region = Rect::from_size(image.size), .key = image.key, .channel_count = image.channel_count};
  if (image.key >= 0 && dependencies_.cache != nullptr) {
    if (const DeviceCache::Image* cached_image = dependencies_.cache->find(image.key)) {
      transfer.kind = ImageTransfer::TransferKind::cached;
      transfer.bitmap = make_contiguous_bitmap(0, transfer.region, cached_image->channel_count);
      transfer.bitmap.data = cached_image->data;
      return transfer;
    }
    transfer.should_cache = dependencies_.cache->should_admit(image.size.get_area() * image.channel_count);
  }
  if (const auto scan =
          dependencies_.policy != nullptr ? dependencies_.policy->select_scan(image) : std::nullopt) {
    transfer.kind = ImageTransfer::TransferKind::jpeg_kernels;
    if (!transfer.should_cache) transfer.region = region;
    transfer.orientation = image.decoder->orientation();
    transfer.jpeg = stage_jpeg(dependencies_.staging, *scan,
                               transfer.orientation.to_stored_region(transfer.region, scan->geometry.size));
    return transfer;
  }
  if (is_large) return {};
  if (dependencies_.selector != nullptr && dependencies_.selector->should_use_nvjpeg(image)) {
    transfer.kind = ImageTransfer::TransferKind::nvjpeg;
    transfer.file.assign(image.file.begin(), image.file.end());
    transfer.orientation = image.decoder->orientation();
    return transfer;
  }
  ImageView pixels = transfer.should_cache ? try_decode_full_image(image) : ImageView{};
  if (pixels.data == nullptr) {
    pixels = inputs.get_pixels(plan);
    transfer.should_cache = false;
    transfer.region = region;
  }
  transfer.bitmap = stage_pixels(dependencies_.staging, pixels, transfer.region);
  return transfer;
}

// Runs the first stage on the host, and leaves an identity stage for the device.
InputBinding InputStager::resample_on_host(const Plan& plan, PlanInputs& inputs) {
  const Size size{plan.get_source_stage().x.length, plan.get_source_stage().y.length};
  Plan resample_plan(plan.source_index, size, plan.source_channel_count);
  const Resample identity_stage =
      std::exchange(std::get<Resample>(resample_plan.stages.front()), plan.get_source_stage());
  uint8_t* data = resample_buffer_.reserve(size.get_area() * resample_plan.channel_count);
  dependencies_.interpreter.run_plan(resample_plan, inputs, {data, DType::uint8, Layout::nhwc});
  const ImageView pixels{data, static_cast<ptrdiff_t>(size.width) * resample_plan.channel_count,
                         resample_plan.channel_count, Rect::from_size(size)};
  return {identity_stage, &transfers_.emplace_back(ImageTransfer{
                              .bitmap = stage_pixels(dependencies_.staging, pixels, pixels.region)})};
}

InputBinding InputStager::stage_mask(const Plan& mask_plan, const ImageView& mask) {
  return {mask_plan.get_source_stage(),
          &transfers_.emplace_back(ImageTransfer{
              .bitmap = stage_pixels(dependencies_.staging, mask, mask_plan.compute_source_region())})};
}

}  // namespace headrace::cuda
