// Implements PlanInterpreter, which selects a kernel for each stage of a plan.

#include <utility>

#include "core/error.hpp"
#include "image/cpu/executor.hpp"
#include "image/plan/scalar_pixel_ops.hpp"

namespace headrace::cpu {

namespace {

// A band of about this many pixels stays in the L1 cache between a warp or a copy and the write to the batch.
constexpr int band_pixel_count = 1536;

// Returns whether all `stages` are pointwise, and at most `max_mix_count` of them read another image.
bool can_run_in_bands(std::span<const Stage> stages, int max_mix_count) {
  return std::ranges::all_of(stages, [&](const Stage& stage) {
    if (const auto* color_chain = std::get_if<ColorChain>(&stage))
      return color_chain->steps[0].op != ColorOp::contrast;
    const auto* mix = std::get_if<Mix>(&stage);
    return mix != nullptr && mix->primary_key == 0 && --max_mix_count >= 0;
  });
}

// Copies `tile` into `canvas` at (x, y), clamped to [0, 255].
void paste_tile(const PlanarImage& tile, int x, int y, const PlanarImage& canvas) {
  for (int c = 0; c < tile.channel_count; ++c) {
    for (int row = 0; row < tile.size.height; ++row) {
      std::transform(tile.get_row(c, row), tile.get_row(c, row) + tile.size.width,
                     canvas.get_row(c, y + row) + x,
                     [](float value) { return std::clamp(value, 0.F, 255.F); });
    }
  }
}

}  // namespace

struct PlanInterpreter::StageVisitor {
  PlanInterpreter& interpreter;
  PlanInputs& inputs;
  size_t depth;
  LevelBuffers& buffers;
  /// Whether a high-precision image has contributed so far. Later stages must not affect this, because the
  /// input of a Mix stage is cached for other samples.
  bool is_high_precision;
  PlanarImage image;
  /// Set for the last stage, which resets it if that stage writes the output itself.
  const OutputWriter* writer = nullptr;
  /// Whether no stage has rescaled the values.
  bool is_intensity_range = true;

  // Returns whether the kernels that use a PackedImage have enough precision and channels for the image.
  bool can_pack(int channel_count) const {
    return !is_high_precision && is_intensity_range && is_gray_or_rgb(channel_count);
  }

  // Runs the first stage, and a warp that directly follows it. Returns the number of completed stages. If all
  // are complete, it may also have written the output, in which case it resets `pending_writer`.
  size_t run_first_stages(const Plan& plan, size_t stage_count, const OutputWriter*& pending_writer) {
    const Mosaic* mosaic = plan.get_mosaic();
    const bool is_packable = can_pack(plan.source_channel_count);
    const Size size = mosaic != nullptr
                          ? mosaic->size
                          : Size{plan.get_source_stage().x.length, plan.get_source_stage().y.length};
    if (mosaic != nullptr && !is_packable) {
      image = PlanarImage::from_buffer(buffers.front, size, plan.source_channel_count);
      render_mosaic(*mosaic, image);
      return 1;
    }
    const Warp* next_warp = stage_count > 1 ? std::get_if<Warp>(&plan.stages[1]) : nullptr;
    const bool use_packed_warp =
        is_packable && next_warp != nullptr && supports_packed_warp(*next_warp, size);
    if (mosaic == nullptr && !use_packed_warp) {
      const ImageView source = inputs.get_pixels(plan);
      const Resample& stage = plan.get_source_stage();
      const bool is_copy = is_packable ? is_copy_only(stage) : keeps_scale(stage);
      const auto copy_rows = [&](const PlanarImage& band, int top) {
        is_packable ? copy_region(stage, source, band, top)
                    : convert_samples(stage, source, plan.source_range, band, interpreter.scratch_, top);
      };
      // Rendering another image might invalidate `source`.
      const auto remaining_stages = std::span(plan.stages).subspan(1, stage_count - 1);
      if (is_copy && pending_writer != nullptr && source.channel_count == plan.source_channel_count &&
          can_run_in_bands(remaining_stages, 0)) {
        process_in_bands(size, source.channel_count, remaining_stages,
                         *std::exchange(pending_writer, nullptr), copy_rows);
        return stage_count;
      }
      image = PlanarImage::from_buffer(buffers.front, size, source.channel_count);
      if (is_copy) {
        copy_rows(image, 0);
      } else if (is_packable) {
        apply_resample(stage, source, image, interpreter.scratch_);
      } else {
        resample_samples(stage, source, plan.source_range, image, interpreter.scratch_);
      }
      (*this)(ConvertChannels{plan.source_channel_count});
      return 1;
    }
    const PackedImage packed_image =
        PackedImage::from_buffer(buffers.packed, size, plan.source_channel_count);
    mosaic != nullptr ? render_mosaic(*mosaic, packed_image)
                      : apply_resample(plan.get_source_stage(), inputs.get_pixels(plan), packed_image,
                                       interpreter.scratch_);
    if (use_packed_warp && pending_writer != nullptr) {
      if (const auto remaining_stages = std::span(plan.stages).subspan(2, stage_count - 2);
          can_run_in_bands(remaining_stages, 1)) {
        process_in_bands(next_warp->size, packed_image.channel_count, remaining_stages,
                         *std::exchange(pending_writer, nullptr), [&](const PlanarImage& band, int top) {
                           apply_warp(*next_warp, packed_image, band, top);
                         });
        return stage_count;
      }
    }
    image = PlanarImage::from_buffer(buffers.front, use_packed_warp ? next_warp->size : size,
                                     packed_image.channel_count);
    use_packed_warp ? apply_warp(*next_warp, packed_image, image) : unpack_image(packed_image, image);
    return use_packed_warp ? 2 : 1;
  }

  // Processes the image in bands of rows, because an entire 640x640 image would not fit in the L2 cache.
  template <class BandProducer>
  void process_in_bands(Size size, int channel_count, std::span<const Stage> remaining_stages,
                        OutputWriter band_writer, BandProducer produce_band) {
    const auto [width, height] = size;
    PlanarImage other;
    for (const Stage& stage : remaining_stages) {
      if (const auto* mix = std::get_if<Mix>(&stage))
        other = interpreter.render_plan(*mix->other, mix->other->stages.size(), inputs, depth + 1);
    }
    for (int top = 0, band_height = std::max(band_pixel_count / width, 1); top < height; top += band_height) {
      const PlanarImage band = PlanarImage::from_buffer(
          buffers.front, {width, std::min(band_height, height - top)}, channel_count);
      produce_band(band, top);
      bool is_band_high_precision = is_high_precision;
      for (const Stage& stage : remaining_stages) {
        if (const auto* mix_stage = std::get_if<Mix>(&stage)) {
          const Rect area{mix_stage->area.x, mix_stage->area.y - top, mix_stage->area.width,
                          mix_stage->area.height};
          apply_mix({.area = area, .weight = mix_stage->weight}, band,
                    {other.get_row(0, top), other.size, other.channel_count}, band);
          is_band_high_precision = is_band_high_precision || mix_stage->other->is_high_precision();
        } else {
          apply_color_chain(std::get<ColorChain>(stage), band, is_band_high_precision);
        }
      }
      band_writer.rows_above = top;
      band_writer.rows_below = height - top - band.size.height;
      band_writer(band, 0, band.size.height);
    }
  }

  void render_mosaic(const Mosaic& mosaic, const PackedImage& packed_image) {
    // Each tile overwrites some pixels to its right, which a later tile or the fill then replaces.
    std::vector<const Tile*> tiles;
    tiles.reserve(mosaic.tiles.size());
    for (const Tile& tile : mosaic.tiles) tiles.push_back(&tile);
    std::ranges::sort(tiles, {}, &Tile::x);
    for (const Tile* tile : tiles) {
      const Plan& plan = tile->plan;
      if (plan.stages.size() == 1 && plan.get_mosaic() == nullptr) {
        apply_resample(plan.get_source_stage(), inputs.get_pixels(plan),
                       packed_image.get_window(tile->get_rect()), interpreter.scratch_);
      } else {
        pack_image(interpreter.render_plan(plan, plan.stages.size(), inputs, depth + 1),
                   packed_image.get_window(tile->get_rect()));
      }
    }
    fill_background(tiles, mosaic.fill, packed_image);
  }

  void render_mosaic(const Mosaic& mosaic, const PlanarImage& canvas) {
    for (int c = 0; c < canvas.channel_count; ++c)
      std::fill_n(canvas.get_row(c), canvas.get_plane_size(), std::clamp(mosaic.fill[c], 0.F, 255.F));
    for (const auto& [plan, x, y] : mosaic.tiles)
      paste_tile(interpreter.render_plan(plan, plan.stages.size(), inputs, depth + 1), x, y, canvas);
  }

  // Points `image` at the other buffer with the new `size`, and returns the previous image.
  PlanarImage swap_buffers(Size size) {
    std::swap(buffers.front, buffers.back);
    return std::exchange(image, PlanarImage::from_buffer(buffers.front, size, image.channel_count));
  }

  void operator()(const Resample& stage) {
    const PlanarImage in = swap_buffers({stage.x.length, stage.y.length});
    apply_resample(stage, in, image, interpreter.scratch_);
  }
  void operator()(const CropPadFlip& stage) {
    const PlanarImage in = swap_buffers(stage.window.size());
    apply_crop_pad_flip(stage, in, image);
  }
  void operator()(const Warp& stage) {
    const PlanarImage in = swap_buffers(stage.size);
    if (can_pack(in.channel_count) && supports_packed_warp(stage, in.size)) {
      const PackedImage packed_image = PackedImage::from_buffer(buffers.packed, in.size, in.channel_count);
      if (pack_image(in, packed_image)) return apply_warp(stage, packed_image, image);
    }
    if (can_pack(in.channel_count) && stage.interpolation == Interpolation::bicubic &&
        try_apply_bicubic_warp(stage, in, image, buffers.packed))
      return;
    apply_warp(stage, in, image);
  }
  void operator()(const Displace& stage) {
    const PlanarImage in = swap_buffers(image.size);
    apply_displacement(stage, in, image);
  }
  void operator()(const Mosaic& /*stage*/) const { fail("a Mosaic must be the first stage of its plan"); }
  void operator()(const Blur& stage) {
    const PlanarImage in = swap_buffers(image.size);
    apply_blur(stage, in, image, interpreter.scratch_, std::exchange(writer, nullptr));
  }
  void operator()(const Sharpen& stage) {
    const PlanarImage in = swap_buffers(image.size);
    apply_sharpen(stage, in, image);
  }
  void operator()(const ColorChain& stage) {
    apply_color_chain(stage, image, is_high_precision, std::exchange(writer, nullptr));
  }
  void operator()(const Equalize& /*stage*/) const { apply_equalize(image, is_high_precision); }
  void operator()(const Autocontrast& /*stage*/) const { apply_autocontrast(image, is_high_precision); }
  void operator()(const Rescale& stage) {
    apply_rescale(stage, image);
    is_intensity_range = false;
  }
  void operator()(const Erase& stage) const { apply_erase(stage, image); }
  void operator()(const Noise& stage) const { apply_noise(stage, image); }
  void operator()(const ConvertChannels& stage) {
    for (int c = image.channel_count; c < stage.channel_count; ++c)
      std::copy_n(image.data, image.get_plane_size(), image.get_row(c));
    image.channel_count = stage.channel_count;
  }
  void operator()(const Mix& stage) {
    is_intensity_range = is_intensity_range && !stage.other->is_normalized;
    is_high_precision = is_high_precision || stage.other->is_high_precision();
    if (stage.primary_key == 0)
      return apply_mix(stage, image,
                       interpreter.render_plan(*stage.other, stage.other->stages.size(), inputs, depth + 1),
                       image);
    const auto cached_input = std::ranges::find_if(interpreter.mix_cache_, [&](const CachedMixInput& entry) {
      return entry.image.data != nullptr && entry.key == stage.other_key;
    });
    const PlanarImage other =
        cached_input != interpreter.mix_cache_.end()
            ? cached_input->image
            : interpreter.render_plan(*stage.other, stage.other->stages.size(), inputs, depth + 1);
    const PlanarImage primary = swap_buffers(image.size);
    apply_mix(stage, primary, other, image);
    // An entry is used by only one later sample, so the entry that was just used can be replaced.
    CachedMixInput& cache_entry =
        cached_input != interpreter.mix_cache_.end()
            ? *cached_input
            : interpreter.mix_cache_[interpreter.next_eviction_index_++ % interpreter.mix_cache_.size()];
    std::swap(cache_entry.buffer, buffers.back);
    cache_entry.image = primary;
    cache_entry.key = stage.primary_key;
  }
};

PlanarImage PlanInterpreter::render_plan(const Plan& plan, size_t stage_count, PlanInputs& inputs,
                                         size_t depth, const OutputWriter* writer) {
  if (level_buffers_.size() <= depth) level_buffers_.resize(depth + 1);
  StageVisitor visitor{*this, inputs, depth, level_buffers_[depth], plan.is_source_high_precision};
  const size_t completed_count = visitor.run_first_stages(plan, stage_count, writer);
  for (size_t i = completed_count; i + 1 < stage_count; ++i) std::visit(visitor, plan.stages[i]);
  visitor.writer = writer;
  if (stage_count > completed_count) std::visit(visitor, plan.stages[stage_count - 1]);
  if (visitor.writer != nullptr) (*writer)(visitor.image, 0, visitor.image.size.height);
  return visitor.image;
}

void PlanInterpreter::run_plan(const Plan& plan, PlanInputs& inputs, const OutputSlot& output_slot) {
  if (try_copy_bytes(plan, inputs, output_slot, scratch_)) return;
  const auto* final_rescale = std::get_if<Rescale>(&plan.stages.back());
  const OutputWriter writer{
      scalar::make_output_rescale(output_slot.dtype, final_rescale != nullptr ? *final_rescale : Rescale{}),
      output_slot};
  render_plan(plan, plan.stages.size() - (final_rescale != nullptr ? 1 : 0), inputs, 0, &writer);
}

}  // namespace headrace::cpu
