#include "image/cpu/masks.hpp"

#include <hwy/cache_control.h>

#include <bit>

#include "image/cpu/kernels.hpp"
#include "image/mask.hpp"
#include "image/plan/index_mapping.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "image/cpu/masks.cpp"
#include <hwy/foreach_target.h>  // Must come before highway.h.

#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace headrace::cpu::HWY_NAMESPACE {
namespace {

#include "image/cpu/simd_types.inc"

// Computes the byte offset in `input` of each pixel of output row `y`, or -1 for a pixel outside the image.
void compute_warp_offsets(const Warp& warp, const Displace* displace, const ImageView& input, int y,
                          int32_t* offsets) {
  const Warp stage = warp;
  const Size size = input.region.size();
  const VI stride = hn::Set(DI(), static_cast<int32_t>(input.stride));
  const int shift = std::countr_zero<unsigned>(input.channel_count);
  for (int x = 0; x < stage.size.width; x += lane_count) {
    const Point position = locate_warp_input(stage, displace, x, y);
    const V source_x = Round(position.x);
    const V source_y = Round(position.y);
    const auto is_outside = hn::RebindMask(
        DI(), make_range_mask(source_x, size.width) * make_range_mask(source_y, size.height) == splat(0));
    const VI offset = hn::NearestInt(source_y) * stride + hn::ShiftLeftSame(hn::NearestInt(source_x), shift);
    hn::StoreU(hn::IfThenElse(is_outside, hn::Set(DI(), -1), offset), DI(), offsets + x);
  }
}

template <class Label>
void widen_labels(const uint8_t* row, int label_count, int64_t ignore_index, int64_t* out) {
  const hn::CappedTag<int64_t, max_lane_count / 2> int64_tag;
  const hn::Rebind<int32_t, decltype(int64_tag)> int32_tag;
  const hn::Rebind<Label, decltype(int64_tag)> label_tag;
  const int labels_per_vector = hn::Lanes(int64_tag);
  constexpr int64_t ignore_value = get_ignore_value(sizeof(Label));
  int x = 0;
  for (; sizeof(Label) == 1 && x + labels_per_vector <= label_count; x += labels_per_vector) {
    const auto labels = hn::PromoteTo(
        int64_tag, hn::PromoteTo(int32_tag, hn::LoadU(label_tag, reinterpret_cast<const Label*>(row) + x)));
    hn::StoreU(
        hn::IfThenElse(labels == hn::Set(int64_tag, ignore_value), hn::Set(int64_tag, ignore_index), labels),
        int64_tag, out + x);
  }
  for (Label label = 0; x < label_count; ++x) {
    std::memcpy(&label, row + x * sizeof label, sizeof label);
    out[x] = label == ignore_value ? ignore_index : label;
  }
}

void widen_row(const ImageView& mask, int y, int64_t ignore_index, int64_t* out) {
  (mask.channel_count == 1 ? widen_labels<uint8_t> : widen_labels<uint16_t>)(mask.at(0, y), mask.region.width,
                                                                             ignore_index, out);
}

}  // namespace
}  // namespace headrace::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace headrace::cpu {
namespace {

HWY_EXPORT(compute_warp_offsets);
HWY_EXPORT(widen_row);

// The range from the first to the last of a row's pixels that come from inside the image.
struct ValidRange {
  ValidRange(const int32_t* offsets, int width) : end(width) {
    while (begin < end && offsets[begin] < 0) ++begin;
    while (begin < end && offsets[end - 1] < 0) --end;
  }

  int begin = 0;
  int end;
};

template <int LabelBytes>
void gather_labels(const uint8_t* input, const int32_t* __restrict offsets, ValidRange valid_range,
                   uint8_t* __restrict out) {
#pragma GCC unroll 8
  for (int x = valid_range.begin; x < valid_range.end; ++x)
    std::memcpy(out + x * LabelBytes, input + offsets[x], LabelBytes);
}

auto select_gather_kernel(int label_bytes) {
  constexpr std::array kernels{gather_labels<1>, gather_labels<2>, gather_labels<4>, gather_labels<8>};
  return kernels.at(std::countr_zero<unsigned>(label_bytes));
}

void fill_outside_pixels(ValidRange valid_range, int width, int label_bytes, uint8_t fill_byte,
                         uint8_t* out) {
  std::memset(out, fill_byte, valid_range.begin * label_bytes);
  std::memset(out + valid_range.end * label_bytes, fill_byte, (width - valid_range.end) * label_bytes);
}

// Writes a row in which pixels from inside and outside the image may alternate.
void gather_displaced_row(const ImageView& input, const int32_t* offsets, int width, uint8_t fill_byte,
                          uint8_t* out) {
  const int label_bytes = input.channel_count;
  const auto gather_range = select_gather_kernel(label_bytes);
  std::memset(out, fill_byte, width * label_bytes);
  for (ValidRange range(offsets, width); range.begin < width; range.begin = range.end + 1) {
    range.end = static_cast<int>(std::find(offsets + range.begin, offsets + width, -1) - offsets);
    gather_range(input.data, offsets, range, out);
  }
}

ImageView make_contiguous_view(const uint8_t* data, Size size, int label_bytes) {
  return {data, static_cast<ptrdiff_t>(size.width) * label_bytes, label_bytes, Rect::from_size(size)};
}

void write_indices(const ImageView& mask, int64_t ignore_index, bool bypass_cache, Buffer& row_buffer,
                   int64_t* out) {
  const int width = mask.region.width;
  auto* labels = row_buffer.reserve<int64_t>(width);
  for (int y = 0; y < mask.region.height; ++y, out += width) {
    HWY_DYNAMIC_DISPATCH(widen_row)(mask, y, ignore_index, bypass_cache ? labels : out);
    if (bypass_cache) stream_bytes(labels, width * sizeof *labels, out);
  }
}

void write_one_hot(const ImageView& mask, int class_count, Layout layout, Buffer& row_buffer, float* out) {
  const auto [width, height] = mask.region.size();
  const ptrdiff_t row_element_count = static_cast<ptrdiff_t>(width) * class_count;
  const bool is_planar = layout == Layout::nchw;
  auto* row = row_buffer.reserve<float>(row_element_count);
  for (int y = 0; y < height; ++y) {
    std::fill_n(row, row_element_count, 0.F);
    for_each_run(
        make_contiguous_view(mask.at(0, y), {width, 1}, mask.channel_count), [&](const MaskRun& run) {
          if (run.value == get_ignore_value(mask.channel_count) ||
              run.value >= static_cast<uint32_t>(class_count))
            return;
          for (ptrdiff_t x = run.x; x < run.x + run.length; ++x)
            row[is_planar ? static_cast<ptrdiff_t>(run.value) * width + x : x * class_count + run.value] = 1;
        });
    if (!is_planar) stream_bytes(row, row_element_count * sizeof *row, out + y * row_element_count);
    for (ptrdiff_t c = 0; is_planar && c < class_count; ++c)
      stream_bytes(row + c * width, width * sizeof *row, out + (c * height + y) * width);
  }
}

}  // namespace

uint8_t* MaskTransformer::acquire_output_buffer(Size size, int label_bytes) {
  std::swap(front_, back_);
  return front_.reserve(size.get_area() * label_bytes);
}

template <class ColumnMapping, class RowMapping>
ImageView MaskTransformer::remap_pixels(const ImageView& input, Size size, ColumnMapping map_column,
                                        RowMapping map_row, uint8_t fill_byte) {
  const int label_bytes = input.channel_count;
  auto* offsets = row_buffer_.reserve<int32_t>(size.width);
  for (int x = 0; x < size.width; ++x) offsets[x] = map_column(x) * label_bytes;
  const ValidRange valid_range(offsets, size.width);
  bool is_contiguous = valid_range.begin < valid_range.end;
  for (int x = valid_range.begin + 1; is_contiguous && x < valid_range.end; ++x)
    is_contiguous = offsets[x] == offsets[x - 1] + label_bytes;

  bool is_crop = is_contiguous && valid_range.end - valid_range.begin == size.width && map_row(0) >= 0;
  for (int y = 1; is_crop && y < size.height; ++y) is_crop = map_row(y) == map_row(y - 1) + 1;
  if (is_crop)
    return {input.at(0, map_row(0)) + offsets[0], input.stride, label_bytes, Rect::from_size(size)};

  uint8_t* out = acquire_output_buffer(size, label_bytes);
  const ImageView result = make_contiguous_view(out, size, label_bytes);
  for (int y = 0, previous_row = -1; y < size.height; ++y, out += result.stride) {
    const int row = map_row(y);
    if (row < 0) {
      std::memset(out, fill_byte, result.stride);
    } else if (row == previous_row) {
      std::memcpy(out, out - result.stride, result.stride);
    } else if (fill_outside_pixels(valid_range, size.width, label_bytes, fill_byte, out); is_contiguous) {
      std::memcpy(out + valid_range.begin * label_bytes, input.at(0, row) + offsets[valid_range.begin],
                  (valid_range.end - valid_range.begin) * label_bytes);
    } else {
      select_gather_kernel(label_bytes)(input.at(0, row), offsets, valid_range, out);
    }
    previous_row = row;
  }
  return result;
}

ImageView MaskTransformer::transform_mask(const Plan& plan, const ImageView& mask, uint8_t fill_byte) {
  const int label_bytes = mask.channel_count;
  ImageView transformed_mask = mask;
  for (const Stage& stage : plan.stages) {
    const ImageView input = transformed_mask;
    const auto* displace = std::get_if<Displace>(&stage);
    if (const auto* resample = std::get_if<Resample>(&stage)) {
      transformed_mask = remap_pixels(
          input, {resample->x.length, resample->y.length},
          [&](int x) { return get_nearest_index(resample->x, resample->interpolation, x); },
          [&](int y) { return get_nearest_index(resample->y, resample->interpolation, y); }, fill_byte);
    } else if (const auto* crop_pad_flip = std::get_if<CropPadFlip>(&stage)) {
      transformed_mask = remap_pixels(
          input, crop_pad_flip->window.size(),
          [&](int x) { return get_source_column(*crop_pad_flip, input.region.size(), x); },
          [&](int y) { return get_source_row(*crop_pad_flip, input.region.size(), y); }, fill_byte);
    } else if (const auto* warp = displace != nullptr ? &displace->warp : std::get_if<Warp>(&stage)) {
      const auto [width, height] = warp->size;
      uint8_t* out = acquire_output_buffer(warp->size, label_bytes);
      transformed_mask = make_contiguous_view(out, warp->size, label_bytes);
      auto* offsets = row_buffer_.reserve<int32_t>(round_up_to_vector(width));
      for (int y = 0; y < height; ++y, out += transformed_mask.stride) {
        HWY_DYNAMIC_DISPATCH(compute_warp_offsets)(*warp, displace, input, y, offsets);
        if (displace != nullptr) {
          gather_displaced_row(input, offsets, width, fill_byte, out);
          continue;
        }
        const ValidRange valid_range(offsets, width);
        fill_outside_pixels(valid_range, width, label_bytes, fill_byte, out);
        select_gather_kernel(label_bytes)(input.data, offsets, valid_range, out);
      }
    }
  }
  return transformed_mask;
}

void MaskTransformer::write_mask(const Plan& plan, const ImageView& mask, const ExecutorOptions& options,
                                 const Array& batch, int64_t slot) {
  const ImageView transformed_mask = transform_mask(plan, mask);
  const int class_count = options.one_hot_class_count;
  const int64_t start = slot * plan.size.get_area();
  if (class_count > 0) {
    write_one_hot(transformed_mask, class_count, options.layout, row_buffer_,
                  batch.get_data<float>() + start * class_count);
  } else {
    write_indices(transformed_mask, options.ignore_index, batch.size_bytes() >= min_streaming_bytes,
                  row_buffer_, batch.get_data<int64_t>() + start);
  }
  hwy::FlushStream();
}

Array allocate_mask_batch(ArrayPool& pool, const BatchShape& shape, const ExecutorOptions& options,
                          size_t max_free_blocks) {
  const Size size = shape.views.front().size;
  if (options.one_hot_class_count == 0)
    return pool.acquire_array(DType::int64, {shape.sample_count, size.height, size.width}, max_free_blocks);
  return pool.acquire_array(
      DType::float32,
      compute_batch_extents(shape.sample_count, {size, options.one_hot_class_count}, options.layout),
      max_free_blocks);
}

}  // namespace headrace::cpu
#endif
