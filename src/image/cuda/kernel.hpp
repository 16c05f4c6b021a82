#pragma once

#include "image/cuda/pixel_samplers.hpp"
#include "image/plan/noise.hpp"

// A single kernel runs all transforms. Its threads share only the reduction accumulators, and never
// synchronize.

namespace headrace::cuda {

/// The position of a thread among the threads of its pass.
struct ThreadPosition {
  int block_index;
  int block_count;
  int thread_index;
};

template <class T>
HEADRACE_DEVICE T& get_table(const KernelBuffers& buffers, int64_t offset) {
  return *reinterpret_cast<T*>(buffers.tables + offset);
}

/// Maps a float to a positive unsigned key that has the same order, for use with integer atomics.
HEADRACE_DEVICE unsigned encode_ordered_key(float value) {
  const auto bits = cast_bits<unsigned>(value);
  return bits >> 31 != 0 ? ~bits : bits | 1U << 31;
}

HEADRACE_DEVICE float decode_ordered_key(unsigned key) {
  return cast_bits<float>(key >> 31 != 0 ? key & ~(1U << 31) : ~key);
}

HEADRACE_DEVICE int quantize_intensity(float value) {
  return static_cast<int>(scalar::Round(scalar::clamp_intensity(value)));
}

HEADRACE_DEVICE Rgb apply_rescale(const Rescale& stage, Rgb pixel) {
  return {pixel.r * stage.scale[0] + stage.bias[0], pixel.g * stage.scale[1] + stage.bias[1],
          pixel.b * stage.scale[2] + stage.bias[2]};
}

/// Applies Erase, Noise, Equalize or Autocontrast to channel `c`. Few images use them, so they are not
/// inlined. `reduction` is the reduction over the pass's input.
HEADRACE_NOINLINE_DEVICE float apply_rare_op(const PixelOp& op, const uint8_t* reduction, int c, int x, int y,
                                             float value) {
  if (const auto* erase = std::get_if<Erase>(&op)) {
    const GridPattern& grid = erase->grid;
    const bool is_erased = grid.hole_ratio > 0
                               ? scalar::compute_grid_distance(grid, static_cast<float>(x),
                                                               static_cast<float>(y)) < grid.hole_ratio
                               : erase->area.contains(x, y);
    return is_erased ? erase->value[c] : value;
  }
  if (const auto* noise = std::get_if<Noise>(&op)) {
    if (!noise->area.contains(x, y)) return value;
    const float sample =
        sample_noise(noise->seed, Noise::get_sample_index(c, x - noise->area.x, y - noise->area.y));
    value = noise->image_weight * value + (noise->mean + noise->std * sample);
    return noise->clamp_output ? scalar::clamp_intensity(value) : value;
  }
  if (std::holds_alternative<Equalize>(op))
    return reinterpret_cast<const Histogram*>(reduction)->lut[c][quantize_intensity(value)];
  const auto& min_max = *reinterpret_cast<const MinMax*>(reduction);
  return scalar::autocontrast_value(value, -decode_ordered_key(min_max.negated_min_keys[c]),
                                    decode_ordered_key(min_max.max_keys[c]));
}

HEADRACE_DEVICE uint16_t to_bfloat16_bits(float value) {
  const auto bits = cast_bits<uint32_t>(value);
  return static_cast<uint16_t>((bits + 0x7fff + (bits >> 16 & 1)) >> 16);
}

template <class T>
HEADRACE_DEVICE void store_channels(const OutputImage& output, int pixel_index, int pixel_count, T r, T g,
                                    T b) {
  const bool is_planar = output.layout == Layout::nchw;
  T* address = static_cast<T*>(output.data) + (is_planar ? pixel_index : pixel_index * output.channel_count);
  const int channel_stride = is_planar ? pixel_count : 1;
  address[0] = r;
  if (output.channel_count == 1) return;
  address[channel_stride] = g;
  address[2 * channel_stride] = b;
}

HEADRACE_DEVICE void store_pixel(const OutputImage& output, int pixel_index, int pixel_count, Rgb pixel) {
  if (output.dtype == DType::bfloat16) {
    store_channels(output, pixel_index, pixel_count, to_bfloat16_bits(pixel.r), to_bfloat16_bits(pixel.g),
                   to_bfloat16_bits(pixel.b));
  } else if (output.dtype == DType::float32) {
    store_channels(output, pixel_index, pixel_count, pixel.r, pixel.g, pixel.b);
  } else if (output.dtype == DType::float16) {
    store_channels(output, pixel_index, pixel_count, to_float16_bits(pixel.r), to_float16_bits(pixel.g),
                   to_float16_bits(pixel.b));
  } else if (output.dtype == DType::uint8) {
    store_channels<uint8_t>(output, pixel_index, pixel_count, quantize_intensity(pixel.r),
                            quantize_intensity(pixel.g), quantize_intensity(pixel.b));
  } else {
    static_cast<int64_t*>(output.data)[pixel_index] = quantize_intensity(pixel.r);
  }
}

/// Adds a value to a Histogram or a MinMax. Few images use them, so they are not inlined.
HEADRACE_NOINLINE_DEVICE void accumulate_rare_reduction(ReductionKind kind, uint8_t* accumulator, int c,
                                                        float value) {
  if (kind == ReductionKind::histogram) {
    atomic_increment(reinterpret_cast<Histogram*>(accumulator)->counts[c][quantize_intensity(value)]);
    return;
  }
  // The maxima only increase, so a stale read costs at most a redundant atomic operation.
  auto& min_max = *reinterpret_cast<MinMax*>(accumulator);
  if (encode_ordered_key(value) > min_max.max_keys[c])
    atomic_max(min_max.max_keys[c], encode_ordered_key(value));
  if (encode_ordered_key(-value) > min_max.negated_min_keys[c])
    atomic_max(min_max.negated_min_keys[c], encode_ordered_key(-value));
}

/// Computes this thread's pixels of a pass. Arguments are passed by value, so that they stay in registers
/// across the stores.
template <class Stage, class Image>
HEADRACE_DEVICE void run_pass(const KernelBuffers& buffers, const Pass& pass, const ThreadPosition thread,
                              const Stage stage, const Image input) {
  const int width = pass.size.width;
  const auto pixel_count = static_cast<int>(pass.size.get_area());
  const PixelOp* ops = buffers.ops + pass.first_op;
  const int op_count = pass.op_count;
  const OutputImage output = pass.output;
  const ReductionKind output_reduction = pass.output_reduction;
  Texel* scratch_output = buffers.scratch + pass.output_offset;
  float mean = 0;
  if (pass.input_reduction == ReductionKind::gray_sum) {
    const auto total = static_cast<long long>(get_table<GraySum>(buffers, pass.input_reduction_offset).total);
    mean = static_cast<float>(total) / (GraySum::fixed_point_scale * static_cast<float>(pixel_count));
  }

  long long gray_sum = 0;
  for (int tile_begin = thread.block_index * pixels_per_tile; tile_begin < pixel_count;
       tile_begin += thread.block_count * pixels_per_tile) {
    const int end = std::min(tile_begin + pixels_per_tile, pixel_count);
    for (int pixel_index = tile_begin + thread.thread_index; pixel_index < end;
         pixel_index += threads_per_block) {
      const auto y = static_cast<int>(static_cast<unsigned>(pixel_index) / static_cast<unsigned>(width));
      const int x = pixel_index - y * width;
      Rgb pixel = sample_pixel(stage, input, x, y);

      for (const PixelOp* op = ops; op != ops + op_count; ++op) {
        if (const auto* color_step = std::get_if<ColorStep>(op)) {
          pixel = scalar::apply_color_op(color_step->op, color_step->amount, mean, pixel);
        } else if (const auto* rescale = std::get_if<Rescale>(op)) {
          pixel = apply_rescale(*rescale, pixel);
        } else if (std::holds_alternative<BroadcastFirstChannel>(*op)) {
          pixel = {pixel.r, pixel.r, pixel.r};
        } else if (const auto* blend = std::get_if<Blend>(op)) {
          if (!blend->area.contains(x, y)) continue;
          const Rgb other = load_texel(buffers.scratch + blend->other_offset + pixel_index);
          pixel = {scalar::lerp(other.r, pixel.r, blend->weight),
                   scalar::lerp(other.g, pixel.g, blend->weight),
                   scalar::lerp(other.b, pixel.b, blend->weight)};
        } else {
          const uint8_t* reduction = buffers.tables + pass.input_reduction_offset;
          pixel = {apply_rare_op(*op, reduction, 0, x, y, pixel.r),
                   apply_rare_op(*op, reduction, 1, x, y, pixel.g),
                   apply_rare_op(*op, reduction, 2, x, y, pixel.b)};
        }
      }

      if (output.data != nullptr) {
        store_pixel(output, pixel_index, pixel_count, apply_rescale(pass.output_rescale, pixel));
        continue;
      }
      scratch_output[pixel_index] = {pixel.r, pixel.g, pixel.b};
      if (output_reduction == ReductionKind::gray_sum) {
        gray_sum += static_cast<int>(scalar::Round(scalar::compute_gray(pixel) * GraySum::fixed_point_scale));
      } else if (output_reduction != ReductionKind::none) {
        accumulate_rare_reduction(output_reduction, buffers.tables + pass.output_reduction_offset, 0,
                                  pixel.r);
        accumulate_rare_reduction(output_reduction, buffers.tables + pass.output_reduction_offset, 1,
                                  pixel.g);
        accumulate_rare_reduction(output_reduction, buffers.tables + pass.output_reduction_offset, 2,
                                  pixel.b);
      }
    }
  }
  if (output_reduction == ReductionKind::gray_sum)
    block_reduce_add(get_table<GraySum>(buffers, pass.output_reduction_offset).total, gray_sum);
}

/// Runs one thread of a launch, which has `pass_count * blocks_per_pass` blocks of `threads_per_block`
/// threads.
HEADRACE_DEVICE void run_thread(const KernelBuffers& buffers, const KernelLaunch& launch, int block_index,
                                int thread_index) {
  const Pass& pass = buffers.passes[launch.first_pass + block_index / launch.blocks_per_pass];
  const ThreadPosition thread{block_index % launch.blocks_per_pass, launch.blocks_per_pass, thread_index};
  if (int64_t{thread.block_index} * pixels_per_tile >= pass.size.get_area()) return;
  const ScratchImage input{buffers.scratch + pass.input_offset, pass.input_size};
  if (const auto* read_input = std::get_if<ReadInput>(&pass.sampler)) {
    if (read_input->stage.interpolation == Interpolation::bilinear && read_input->bitmap.channel_count == 3) {
      // This is the hot path. A constant filter lets the compiler eliminate the other filters.
      const Resample stage{read_input->stage.x, read_input->stage.y, Interpolation::bilinear,
                           read_input->stage.antialias};
      run_pass(buffers, pass, thread, stage, BitmapReader<true>{read_input->bitmap});
    } else {
      run_pass(buffers, pass, thread, read_input->stage, BitmapReader<false>{read_input->bitmap});
    }
  } else if (std::holds_alternative<Copy>(pass.sampler)) {
    run_pass(buffers, pass, thread, Copy{}, input);
  } else if (const auto* convolve = std::get_if<Convolve>(&pass.sampler)) {
    run_pass(buffers, pass, thread,
             Convolution{*convolve, &get_table<float>(buffers, convolve->weights_offset)}, input);
  } else if (const auto* resample = std::get_if<Resample>(&pass.sampler)) {
    run_pass(buffers, pass, thread, *resample, input);
  } else if (const auto* crop_pad_flip = std::get_if<CropPadFlip>(&pass.sampler)) {
    run_pass(buffers, pass, thread, *crop_pad_flip, input);
  } else if (const auto* warp = std::get_if<Warp>(&pass.sampler)) {
    run_pass(buffers, pass, thread, *warp, input);
  } else if (const auto* sharpen = std::get_if<Sharpen>(&pass.sampler)) {
    run_pass(buffers, pass, thread, *sharpen, input);
  } else if (const auto* tiles = std::get_if<MosaicTiles>(&pass.sampler)) {
    run_pass(buffers, pass, thread, tiles, static_cast<const Texel*>(buffers.scratch));
  } else if (thread.thread_index < pass.size.width) {
    auto& histogram = get_table<Histogram>(buffers, pass.input_reduction_offset);
    scalar::build_equalize_lut(histogram.counts[thread.thread_index].data(),
                               histogram.lut[thread.thread_index].data());
  }
}

}  // namespace headrace::cuda
