// Converts finished images and writes them into the batch.

#include <hwy/cache_control.h>

#include "image/cpu/kernels.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "image/cpu/store.cpp"
#include <hwy/foreach_target.h>  // Must come before highway.h.

#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace headrace::cpu::HWY_NAMESPACE {
namespace {

#include "image/cpu/simd_types.inc"

// The number of pixels that are converted at a time, into a buffer that stays in the L1 cache.
constexpr ptrdiff_t chunk_length = 1024;
constexpr size_t cache_line_bytes = 64;

template <DType Type>
using Element = std::conditional_t<Type == DType::float32, float,
                                   std::conditional_t<Type == DType::uint8, uint8_t, uint16_t>>;

template <DType Type>
HWY_INLINE auto convert_to_dtype(V value) {
  const hn::Rebind<Element<Type>, D> tag;
  if constexpr (Type == DType::float32) {
    return value;
  } else if constexpr (Type == DType::uint8) {
    return hn::DemoteTo(tag, hn::NearestInt(value));
  } else if constexpr (Type == DType::float16) {
    return hn::BitCast(tag, hn::DemoteTo(hn::Rebind<hwy::float16_t, D>(), value));
  } else {
    // Rounds to nearest even, as PyTorch does. Highway's conversion truncates.
    const hn::RebindToUnsigned<D> uint32_tag;
    const auto bits = hn::BitCast(uint32_tag, value);
    const auto rounded_values =
        bits + hn::Set(uint32_tag, 0x7fff) + hn::And(hn::ShiftRight<16>(bits), hn::Set(uint32_tag, 1));
    return hn::DemoteTo(tag, hn::BitCast(DI(), hn::ShiftRight<16>(rounded_values)));
  }
}

// Writes full cache lines with non-temporal stores, which do not read them first.
void copy_non_temporal(const uint8_t* source, size_t size_bytes, uint8_t* destination) {
  const hn::Repartition<uint8_t, D> tag;
  const size_t head_bytes =
      std::min(size_bytes, -reinterpret_cast<uintptr_t>(destination) % cache_line_bytes);
  const size_t end = head_bytes + (size_bytes - head_bytes) / cache_line_bytes * cache_line_bytes;
  if (head_bytes > 0) std::memcpy(destination, source, head_bytes);
  for (size_t i = head_bytes; i < end; i += hn::Lanes(tag))
    hn::Stream(hn::LoadU(tag, source + i), tag, destination + i);
  if (end < size_bytes) std::memcpy(destination + end, source + end, size_bytes - end);
}

HWY_INLINE void write_chunk(const OutputSlot& slot, const void* chunk, size_t size_bytes, void* destination) {
  if (slot.bypass_cache) {
    copy_non_temporal(static_cast<const uint8_t*>(chunk), size_bytes, static_cast<uint8_t*>(destination));
  } else {
    std::memcpy(destination, chunk, size_bytes);
  }
}

// Writes `ChannelCount` planes interleaved, starting with `first_channel`.
template <DType Type, int ChannelCount>
void store_planes(const PlanarImage& image, int first_channel, const OutputWriter& writer, int begin,
                  int end) {
  const auto& [final_rescale, slot, rows_above, rows_below] = writer;
  using T = Element<Type>;
  const hn::Rebind<T, D> tag;
  // Rows without padding are processed as a single row.
  const bool is_contiguous = image.get_row_stride() == image.size.width;
  const ptrdiff_t width = static_cast<ptrdiff_t>(image.size.width) * (is_contiguous ? end - begin : 1);
  const ptrdiff_t plane_stride = image.get_plane_stride();
  V scale[ChannelCount];
  V bias[ChannelCount];
  for (int c = 0; c < ChannelCount; ++c) {
    scale[c] = splat(final_rescale.scale[first_channel + c]);
    bias[c] = splat(final_rescale.bias[first_channel + c]);
  }
  HWY_ALIGN_MAX T chunk[chunk_length * ChannelCount];
  const ptrdiff_t preceding_row_count =
      static_cast<ptrdiff_t>(first_channel) * (rows_above + image.size.height + rows_below) +
      (rows_above + begin) * ChannelCount;
  auto* destination =
      reinterpret_cast<uint8_t*>(static_cast<T*>(slot.data) + preceding_row_count * image.size.width);
  if constexpr (Type == DType::float32 && ChannelCount == 1) {
    // The common case streams directly to the batch, without an intermediate buffer.
    if (is_contiguous && slot.bypass_cache &&
        reinterpret_cast<uintptr_t>(destination) % cache_line_bytes == 0) {
      const float* source = image.get_row(first_channel, begin);
      for (ptrdiff_t i = 0; i < width; i += lane_count)
        hn::Stream(hn::MulAdd(load_vector(source + i), scale[0], bias[0]), tag,
                   reinterpret_cast<float*>(destination) + i);
      return;
    }
  }
  for (int y = begin; y < (is_contiguous ? begin + 1 : end); ++y) {
    for (ptrdiff_t x = 0; x < width; x += chunk_length) {
      const ptrdiff_t pixel_count = std::min(chunk_length, width - x);
      const float* source = image.get_row(first_channel, y) + x;
      for (ptrdiff_t i = 0; i < pixel_count; i += lane_count) {
        const auto first_values =
            convert_to_dtype<Type>(hn::MulAdd(load_vector(source + i), scale[0], bias[0]));
        if constexpr (ChannelCount == 1) {
          hn::StoreU(first_values, tag, chunk + i);
        } else {
          hn::StoreInterleaved3(
              first_values,
              convert_to_dtype<Type>(hn::MulAdd(load_vector(source + plane_stride + i), scale[1], bias[1])),
              convert_to_dtype<Type>(
                  hn::MulAdd(load_vector(source + 2 * plane_stride + i), scale[2], bias[2])),
              tag, chunk + 3 * i);
        }
      }
      const size_t chunk_bytes = pixel_count * ChannelCount * sizeof(T);
      write_chunk(slot, chunk, chunk_bytes, destination);
      destination += chunk_bytes;
    }
  }
}

// Writes the planes of a multi-band image interleaved.
template <DType Type>
void store_interleaved_bands(const PlanarImage image, const OutputWriter& writer, int begin, int end) {
  using T = Element<Type>;
  const hn::Rebind<T, D> tag;
  const ptrdiff_t channel_count = image.channel_count;
  const int pixels_per_chunk = chunk_length / max_channel_count;
  HWY_ALIGN_MAX T values[pixels_per_chunk];
  HWY_ALIGN_MAX T chunk[chunk_length];
  T* destination =
      static_cast<T*>(writer.slot.data) + (writer.rows_above + begin) * channel_count * image.size.width;
  for (int y = begin; y < end; ++y) {
    for (int x = 0; x < image.size.width; x += pixels_per_chunk) {
      const int pixel_count = std::min(pixels_per_chunk, image.size.width - x);
      for (int c = 0; c < channel_count; ++c) {
        const float* source = image.get_row(c, y) + x;
        const V scale = splat(writer.final_rescale.scale[c]);
        const V bias = splat(writer.final_rescale.bias[c]);
        for (int i = 0; i < pixel_count; i += lane_count)
          hn::StoreU(convert_to_dtype<Type>(hn::MulAdd(load_vector(source + i), scale, bias)), tag,
                     values + i);
#pragma GCC unroll 8
        for (int i = 0; i < pixel_count; ++i) chunk[i * channel_count + c] = values[i];
      }
      write_chunk(writer.slot, chunk, pixel_count * channel_count * sizeof(T), destination);
      destination += pixel_count * channel_count;
    }
  }
}

template <DType Type>
void store_with_dtype(const PlanarImage& image, const OutputWriter& writer, int begin, int end) {
  if (image.channel_count == 3 && writer.slot.layout == Layout::nhwc) {
    store_planes<Type, 3>(image, 0, writer, begin, end);
  } else if (image.channel_count > 1 && writer.slot.layout == Layout::nhwc) {
    store_interleaved_bands<Type>(image, writer, begin, end);
  } else {
    for (int c = 0; c < image.channel_count; ++c) store_planes<Type, 1>(image, c, writer, begin, end);
  }
}

void store_image(const PlanarImage& image, const OutputWriter& writer, int begin, int end) {
  using enum DType;
  constexpr std::array store_kernels{store_with_dtype<uint8>, store_with_dtype<float16>,
                                     store_with_dtype<bfloat16>, store_with_dtype<float32>};
  store_kernels.at(static_cast<int>(writer.slot.dtype))(image, writer, begin, end);
  if (writer.slot.bypass_cache && end == image.size.height && writer.rows_below == 0) hwy::FlushStream();
}

}  // namespace
}  // namespace headrace::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace headrace::cpu {

HWY_EXPORT(copy_non_temporal);
void stream_bytes(const void* source, size_t size_bytes, void* destination) {
  HWY_DYNAMIC_DISPATCH(copy_non_temporal)(static_cast<const uint8_t*>(source), size_bytes,
                                          static_cast<uint8_t*>(destination));
}

HWY_EXPORT(store_image);
void OutputWriter::operator()(const PlanarImage& image, int begin, int end) const {
  HWY_DYNAMIC_DISPATCH(store_image)(image, *this, begin, end);
}

}  // namespace headrace::cpu
#endif
