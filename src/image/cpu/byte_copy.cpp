// Runs the plans that need no arithmetic from 8-bit pixels straight to a uint8 batch.

#include <hwy/cache_control.h>

#include <cmath>

#include "image/cpu/executor.hpp"
#include "image/plan/index_mapping.hpp"

#ifndef HEADRACE_BYTE_COPY_TYPES
#define HEADRACE_BYTE_COPY_TYPES
namespace headrace::cpu {
namespace {

// The widest byte vector of the kernels, and therefore the shortest row.
constexpr int min_row_length = 32;

// Inverts the values from `threshold`, if `inversion_mask` is 255, and then keeps the bits of `bit_mask`.
struct ByteOp {
  uint8_t threshold = 0;
  uint8_t inversion_mask = 0;
  uint8_t bit_mask = 255;
};

// Copies `length` pixels. The planes of a planar `out` are `plane_stride` bytes apart.
using RowKernel = void (*)(const uint8_t* in, int length, ByteOp op, uint8_t* out, ptrdiff_t plane_stride);

}  // namespace
}  // namespace headrace::cpu
#endif

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "image/cpu/byte_copy.cpp"
#include <hwy/foreach_target.h>  // Must come before highway.h.

#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace headrace::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

template <int ChannelCount, bool IsPlanar, bool Flip, bool HasOp>
void copy_row(const uint8_t* in, int length, ByteOp op, uint8_t* out, ptrdiff_t plane_stride) {
  const hn::CappedTag<uint8_t, min_row_length> tag;
  constexpr int lane_count = hn::MaxLanes(tag);
  const auto threshold = hn::Set(tag, op.threshold);
  const auto inversion_mask = hn::Set(tag, op.inversion_mask);
  const auto bit_mask = hn::Set(tag, op.bit_mask);
  // Highway 1.0 cannot reverse a vector of bytes.
  const auto reversed_indices = hn::AndNot(hn::Iota(tag, 0), hn::Set(tag, 15));
  for (int next_x = 0; next_x < length; next_x += lane_count) {
    // The last vector overlaps the previous one.
    const int x = std::min(next_x, length - lane_count);
    const uint8_t* source = in + ChannelCount * (Flip ? length - lane_count - x : x);
    hn::Vec<decltype(tag)> values[3];
    if constexpr (ChannelCount == 3) {
      hn::LoadInterleaved3(tag, source, values[0], values[1], values[2]);
    } else {
      values[0] = hn::LoadU(tag, source);
    }
#pragma GCC unroll 3
    for (int c = 0; c < ChannelCount; ++c) {
      auto& value = values[c];
      if constexpr (HasOp)
        value = hn::And(
            hn::Xor(value, hn::IfThenElseZero(hn::Max(value, threshold) == value, inversion_mask)), bit_mask);
      if constexpr (Flip) value = hn::ReverseBlocks(tag, hn::TableLookupBytes(value, reversed_indices));
      if constexpr (IsPlanar) hn::StoreU(value, tag, out + c * plane_stride + x);
    }
    if constexpr (!IsPlanar) hn::StoreInterleaved3(values[0], values[1], values[2], tag, out + 3 * x);
  }
}

template <int ChannelCount, bool IsPlanar>
RowKernel select_variant(bool is_flipped, bool has_op) {
  constexpr std::array kernels{
      copy_row<ChannelCount, IsPlanar, false, false>, copy_row<ChannelCount, IsPlanar, false, true>,
      copy_row<ChannelCount, IsPlanar, true, false>, copy_row<ChannelCount, IsPlanar, true, true>};
  return kernels[(is_flipped ? 2 : 0) + (has_op ? 1 : 0)];
}

RowKernel select_row_kernel(int channel_count, bool is_planar, bool is_flipped, bool has_op) {
  return (channel_count == 1 ? select_variant<1, true>
          : is_planar        ? select_variant<3, true>
                             : select_variant<3, false>)(is_flipped, has_op);
}

}  // namespace
}  // namespace headrace::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace headrace::cpu {
namespace {

HWY_EXPORT(select_row_kernel);

// A band of this many bytes stays in the L1 cache until it is streamed to the batch.
constexpr int band_bytes = 12 << 10;

ByteOp make_byte_op(ColorStep step) {
  if (step.op == ColorOp::posterize)
    return {.bit_mask = static_cast<uint8_t>(0xff00 >> static_cast<int>(step.amount))};
  return {static_cast<uint8_t>(std::ceil(std::clamp(step.amount, 0.F, 255.F))),
          static_cast<uint8_t>(step.amount > 255 ? 0 : 255)};
}

// A rectangle of the output, with the pixels of an image or with one color.
struct Layer {
  Rect area;
  const ChannelArray* color = nullptr;
  const Plan* plan = nullptr;  // Its first stage, with `is_flipped_x` and `is_flipped_y`, gives the pixels.
  bool is_flipped_x = false;
  bool is_flipped_y = false;
  int source_x = 0;  // The offset of `area` in the result of that stage.
  int source_y = 0;
  std::optional<ByteOp> op;
  ImageView pixels;
};

bool has_byte_source(const Plan& plan) {
  return plan.get_mosaic() == nullptr && !plan.is_source_high_precision &&
         is_gray_or_rgb(plan.channel_count) && keeps_scale(plan.get_source_stage());
}

// Returns the layers in painting order, or none if the plan needs arithmetic.
std::vector<Layer> list_layers(const Plan& plan) {
  if (!has_byte_source(plan)) return {};
  const Resample& source_stage = plan.get_source_stage();
  std::vector<Layer> layers{{.area = {0, 0, source_stage.x.length, source_stage.y.length}, .plan = &plan}};
  for (size_t index = 1; index < plan.stages.size(); ++index) {
    const Stage& stage = plan.stages[index];
    const auto* chain = std::get_if<ColorChain>(&stage);
    const auto* padding = std::get_if<CropPadFlip>(&stage);
    const auto* erase = std::get_if<Erase>(&stage);
    const auto* mix = std::get_if<Mix>(&stage);
    if (index == 1 && chain != nullptr && chain->step_count == 1 &&
        (chain->steps[0].op == ColorOp::solarize || chain->steps[0].op == ColorOp::posterize)) {
      layers[0].op = make_byte_op(chain->steps[0]);
    } else if (index == 1 && padding != nullptr && padding->padding_mode == PaddingMode::constant &&
               intersect_rects(layers[0].area, padding->window) == layers[0].area) {
      Layer& image = layers[0];
      image.area.x = padding->flip_x ? padding->window.get_right() - image.area.width : -padding->window.x;
      image.area.y = padding->flip_y ? padding->window.get_bottom() - image.area.height : -padding->window.y;
      image.is_flipped_x = padding->flip_x;
      image.is_flipped_y = padding->flip_y;
      layers.insert(layers.begin(), {Rect::from_size(plan.size), &padding->fill});
    } else if (erase != nullptr && erase->grid.hole_ratio == 0) {
      layers.push_back({erase->area, &erase->value});
    } else if (mix != nullptr && index + 1 == plan.stages.size() && mix->weight == 0 &&
               mix->other->stages.size() == 1 && has_byte_source(*mix->other)) {
      layers.push_back(
          {.area = mix->area, .plan = mix->other.get(), .source_x = mix->area.x, .source_y = mix->area.y});
    } else {
      return {};
    }
  }
  const auto is_too_narrow = [](const Layer& layer) {
    return layer.plan != nullptr && layer.area.width < min_row_length;
  };
  return std::ranges::any_of(layers, is_too_narrow) ? std::vector<Layer>() : layers;
}

// Consecutive rows of the output image.
struct Band {
  int get_plane_count() const { return is_planar ? channel_count : 1; }
  ptrdiff_t get_pixel_bytes() const { return is_planar ? 1 : channel_count; }
  uint8_t* get_pixel(int x, int y) const {
    return data + (ptrdiff_t{y - area.y} * area.width + x) * get_pixel_bytes();
  }

  uint8_t* data;
  Rect area;
  int channel_count;
  bool is_planar;
  ptrdiff_t plane_stride;
};

void fill_area(const Band& band, Rect area, const ChannelArray& color) {
  const ptrdiff_t row_bytes = area.width * band.get_pixel_bytes();
  for (int plane = 0; plane < band.get_plane_count(); ++plane) {
    uint8_t* first_row = band.get_pixel(area.x, area.y) + plane * band.plane_stride;
    for (int byte = 0; byte < band.get_pixel_bytes(); ++byte)
      first_row[byte] = static_cast<uint8_t>(std::nearbyint(std::clamp(color[plane + byte], 0.F, 255.F)));
    for (ptrdiff_t filled_bytes = band.get_pixel_bytes(); filled_bytes < row_bytes; filled_bytes *= 2)
      std::memcpy(first_row + filled_bytes, first_row, std::min(filled_bytes, row_bytes - filled_bytes));
    for (int y = area.y + 1; y < area.get_bottom(); ++y)
      std::memcpy(band.get_pixel(area.x, y) + plane * band.plane_stride, first_row, row_bytes);
  }
}

void copy_area(const Band& band, Rect area, const Layer& layer) {
  Resample stage = layer.plan->get_source_stage();
  stage.x.is_flipped = stage.x.is_flipped != layer.is_flipped_x;
  stage.y.is_flipped = stage.y.is_flipped != layer.is_flipped_y;
  // Interleaved pixels that keep their order are copied as one long grayscale row.
  const int kernel_channel_count = band.is_planar || stage.x.is_flipped ? band.channel_count : 1;
  const RowKernel copy_row = HWY_DYNAMIC_DISPATCH(select_row_kernel)(
      kernel_channel_count, band.is_planar, stage.x.is_flipped, layer.op.has_value());
  const int left =
      stage.x.start + get_resized_index(stage.x, layer.source_x + (stage.x.is_flipped ? area.width - 1 : 0));
  for (int y = area.y; y < area.get_bottom(); ++y) {
    copy_row(
        layer.pixels.at(left, stage.y.start + get_resized_index(stage.y, layer.source_y + y - layer.area.y)),
        area.width * band.channel_count / kernel_channel_count, layer.op.value_or(ByteOp{}),
        band.get_pixel(area.x, y), band.plane_stride);
  }
}

}  // namespace

bool try_copy_bytes(const Plan& plan, PlanInputs& inputs, const OutputSlot& slot, Scratch& scratch) {
  std::vector<Layer> layers = slot.dtype == DType::uint8 ? list_layers(plan) : std::vector<Layer>();
  // Only the primary image stays valid while another is read.
  if (layers.empty() || (plan.source_index != 0 && std::holds_alternative<Mix>(plan.stages.back())))
    return false;
  for (Layer& layer : layers) {
    if (layer.plan == nullptr) continue;
    layer.pixels = inputs.get_pixels(*layer.plan);
    if (layer.pixels.channel_count != plan.channel_count) return false;
  }

  auto* output = static_cast<uint8_t*>(slot.data);
  const auto [width, height] = plan.size;
  const int band_height = slot.bypass_cache ? std::max(band_bytes / (width * plan.channel_count), 1) : height;
  Band band{output, {}, plan.channel_count, slot.layout == Layout::nchw};
  const ptrdiff_t row_bytes = width * band.get_pixel_bytes();
  band.plane_stride = band_height * row_bytes;
  if (slot.bypass_cache) band.data = scratch.strip.reserve(band.plane_stride * band.get_plane_count());
  for (int top = 0; top < height; top += band_height) {
    band.area = {0, top, width, std::min(band_height, height - top)};
    for (const Layer& layer : layers) {
      const Rect area = intersect_rects(layer.area, band.area);
      if (area.empty()) continue;
      layer.color != nullptr ? fill_area(band, area, *layer.color) : copy_area(band, area, layer);
    }
    for (int plane = 0; slot.bypass_cache && plane < band.get_plane_count(); ++plane) {
      stream_bytes(band.data + plane * band.plane_stride, band.area.height * row_bytes,
                   output + (ptrdiff_t{plane} * height + top) * row_bytes);
    }
  }
  if (slot.bypass_cache) hwy::FlushStream();
  return true;
}

}  // namespace headrace::cpu
#endif
