#include "image/codecs/samples.hpp"

#include <array>
#include <bit>
#include <utility>

#include "core/error.hpp"

namespace headrace {
namespace {

using Kind = SampleFormat::Kind;

constexpr int vector_bytes = 16;

struct Float16 {
  uint16_t bits;

  explicit operator float() const {
    const uint32_t magnitude = (bits & 0x7fffU) << 13;
    // The factor corrects the exponent bias, and normalizes a subnormal value.
    const float value = magnitude >= 0x0f800000 ? std::bit_cast<float>(magnitude | 0x7f800000)
                                                : std::bit_cast<float>(magnitude) * 0x1p112F;
    return (bits & 0x8000) != 0 ? -value : value;
  }
};

template <class Stored, bool IsBigEndian>
Stored load_sample(const uint8_t* source) {
  const auto load_bits = [source]<class Bits>(Bits bits) {
    std::memcpy(&bits, source, sizeof bits);
    return bits;
  };
  if constexpr (!IsBigEndian || sizeof(Stored) == 1)
    return load_bits(Stored{});
  else if constexpr (sizeof(Stored) == 2)
    return std::bit_cast<Stored>(std::rotl(load_bits(uint16_t{}), 8));
  else if constexpr (sizeof(Stored) == 4)
    return std::bit_cast<Stored>(__builtin_bswap32(load_bits(uint32_t{})));
  else
    return std::bit_cast<Stored>(__builtin_bswap64(load_bits(uint64_t{})));
}

// Converts `count` samples of `row`, starting at index `first`.
using RowConverter = void (*)(const uint8_t* row, int64_t first, int64_t count, int bit_depth,
                              uint8_t* output);

void copy_row(const uint8_t* row, int64_t first, int64_t count, int bit_depth, uint8_t* output) {
  std::memcpy(output, row + first * bit_depth / 8, count * bit_depth / 8);
}

template <class Stored, class Decoded, bool IsBigEndian>
void convert_row(const uint8_t* __restrict row, int64_t first, int64_t count, int /*bit_depth*/,
                 uint8_t* __restrict output) {
  const auto convert_sample = [&](int64_t i) {
    reinterpret_cast<Decoded*>(output)[i] =
        static_cast<Decoded>(load_sample<Stored, IsBigEndian>(row + (first + i) * sizeof(Stored)));
  };
  // A fixed trip count lets the compiler vectorize the loop.
  constexpr int block_size = 16;
  int64_t i = 0;
  for (; i + block_size <= count; i += block_size) {
    for (int j = 0; j < block_size; ++j) convert_sample(i + j);
  }
  for (; i < count; ++i) convert_sample(i);
}

template <class Decoded>
void unpack_row(const uint8_t* row, int64_t first, int64_t count, int bit_depth, uint8_t* output) {
  row += first * bit_depth / 8;
  uint32_t bits = 0;
  int available_bit_count = -static_cast<int>(first * bit_depth % 8);
  for (int64_t i = 0; i < count; ++i) {
    for (; available_bit_count < bit_depth; available_bit_count += 8) bits = bits << 8 | *row++;
    available_bit_count -= bit_depth;
    reinterpret_cast<Decoded*>(output)[i] = bits >> available_bit_count & ((1U << bit_depth) - 1);
  }
}

template <bool IsBigEndian>
RowConverter select_converter(SampleFormat format) {
  if (format.is_native()) return copy_row;
  if (format.bit_depth % 8 != 0) return format.bit_depth < 8 ? unpack_row<uint8_t> : unpack_row<uint16_t>;
  // The rows are in the order of Kind, and the columns are for 8, 16, 32 and 64 bits.
  constexpr std::array<std::array<RowConverter, 4>, 3> converters{{
      {copy_row, convert_row<uint16_t, uint16_t, IsBigEndian>, convert_row<uint32_t, float, IsBigEndian>,
       convert_row<uint64_t, float, IsBigEndian>},
      {convert_row<int8_t, float, false>, convert_row<int16_t, float, IsBigEndian>,
       convert_row<int32_t, float, IsBigEndian>, convert_row<int64_t, float, IsBigEndian>},
      {nullptr, convert_row<Float16, float, IsBigEndian>, convert_row<float, float, IsBigEndian>,
       convert_row<double, float, IsBigEndian>},
  }};
  return converters[static_cast<int>(format.kind)][std::countr_zero<unsigned>(format.bit_depth / 8)];
}

template <int PixelBytes>
void copy_fixed_size_pixels(const uint8_t* source, ptrdiff_t source_step, uint8_t* destination,
                            ptrdiff_t destination_step, int pixel_count) {
  for (ptrdiff_t i = 0; i < pixel_count; ++i)
    std::memcpy(destination + i * destination_step, source + i * source_step, PixelBytes);
}

// Transposes a square matrix whose rows are vectors, with one perfect shuffle for each bit of an index.
template <class Vector, size_t... Lanes>
[[gnu::always_inline]] inline void transpose_vectors(Vector* rows, std::index_sequence<Lanes...> /*lanes*/) {
  constexpr size_t size = sizeof...(Lanes);
  constexpr int round_count = std::countr_zero(size);
#pragma GCC unroll 4
  for (int round = 0; round < round_count; ++round) {
    const Vector inputs[] = {rows[Lanes]...};
#pragma GCC unroll 8
    for (size_t i = 0; i < size / 2; ++i) {
      rows[2 * i] =
          __builtin_shufflevector(inputs[i], inputs[i + size / 2], (Lanes / 2 + Lanes % 2 * size)...);
      rows[2 * i + 1] = __builtin_shufflevector(inputs[i], inputs[i + size / 2],
                                                (size / 2 + Lanes / 2 + Lanes % 2 * size)...);
    }
  }
}

// Interleaves row `y` of single-channel `planes`, and returns the number of leading pixels that it completed.
template <class T>
int interleave_row(std::span<const ImageView> planes, int y, const MutableImageView& output) {
  using Vector [[gnu::vector_size(vector_bytes)]] = T;
  constexpr int lane_count = vector_bytes / sizeof(T);
  const ptrdiff_t channel_count = output.channel_count;
  // A store may extend into the following pixels. Therefore the channel groups are written in reverse order,
  // and the last pixels of the row are left to the caller.
  const int pixel_count =
      std::max<int>(output.region.width - (lane_count - 1) / channel_count - 1, 0) / lane_count * lane_count;
  for (int first = (channel_count - 1) / lane_count * lane_count; first >= 0; first -= lane_count) {
    std::array<const uint8_t*, lane_count> rows{};
    for (int i = 0; i < lane_count; ++i)
      rows[i] = planes[std::min<int>(first + i, channel_count - 1)].at(output.region.x, y);
    T* destination = output.get_mutable_pixel<T>(output.region.x, y) + first;
    for (ptrdiff_t x = 0; x < pixel_count; x += lane_count) {
      Vector vectors[lane_count];
#pragma GCC unroll 16
      for (int i = 0; i < lane_count; ++i) std::memcpy(&vectors[i], rows[i] + x * sizeof(T), vector_bytes);
      transpose_vectors(vectors, std::make_index_sequence<lane_count>());
#pragma GCC unroll 16
      for (int i = 0; i < lane_count; ++i)
        std::memcpy(destination + (x + i) * channel_count, &vectors[i], vector_bytes);
    }
  }
  return pixel_count;
}

}  // namespace

bool SampleFormat::is_supported() const {
  if (bit_depth == 16 || bit_depth == 32 || bit_depth == 64) return true;
  return kind == Kind::unsigned_integer ? bit_depth >= 1 && bit_depth < 16
                                        : kind == Kind::signed_integer && bit_depth == 8;
}

SampleType SampleFormat::get_decoded_type() const {
  if (kind != Kind::unsigned_integer || bit_depth > 16) return SampleType::float32;
  return bit_depth > 8 ? SampleType::uint16 : SampleType::uint8;
}

bool SampleFormat::is_native() const {
  if (is_big_endian && bit_depth > 8) return false;
  return kind == Kind::unsigned_integer ? bit_depth == 8 || bit_depth == 16
                                        : kind == Kind::floating_point && bit_depth == 32;
}

MutableImageView::MutableImageView(Rect pixel_region, int pixel_channel_count, SampleType type,
                                   Buffer& buffer)
    : ImageView{.channel_count = pixel_channel_count, .region = pixel_region, .sample_type = type} {
  stride = static_cast<ptrdiff_t>(get_row_bytes());
  data = buffer.reserve(stride * region.height);
}

void check_decoded_bytes(int64_t size_bytes) {
  constexpr int64_t max_decoded_bytes = int64_t{1} << 32;
  if (size_bytes > max_decoded_bytes)
    fail_input("this image has {} bytes when decoded, which is over the limit of {}", size_bytes,
               max_decoded_bytes);
}

void convert_samples(const StoredSamples& samples, const MutableImageView& output) {
  const Rect area = intersect_rects(samples.region, output.region);
  const RowConverter converter = samples.format.is_big_endian ? select_converter<true>(samples.format)
                                                              : select_converter<false>(samples.format);
  for (int y = area.y; y < area.get_bottom(); ++y) {
    converter(samples.data + (y - samples.region.y) * samples.stride,
              int64_t{area.x - samples.region.x} * samples.channel_count,
              int64_t{area.width} * samples.channel_count, samples.format.bit_depth,
              output.get_mutable_pixel(area.x, y));
  }
}

ImageView decode_samples(const StoredSamples& samples, Rect region, Buffer& buffer) {
  const SampleType type = samples.format.get_decoded_type();
  if (samples.format.is_native() &&
      (reinterpret_cast<uintptr_t>(samples.data) | samples.stride) % get_sample_bytes(type) == 0) {
    const ImageView pixels{samples.data, samples.stride, samples.channel_count, samples.region, type};
    return {pixels.at(region.x, region.y), pixels.stride, pixels.channel_count, region, type};
  }
  const MutableImageView output(region, samples.channel_count, type, buffer);
  convert_samples(samples, output);
  return output;
}

void copy_strided_pixels(const uint8_t* source, ptrdiff_t source_step, uint8_t* destination,
                         ptrdiff_t destination_step, int pixel_bytes, int pixel_count) {
  static constexpr auto copy_functions = []<size_t... Indices>(std::index_sequence<Indices...>) {
    return std::array{copy_fixed_size_pixels<Indices + 1>...};
  }(std::make_index_sequence<max_channel_count * sizeof(float)>());
  copy_functions[pixel_bytes - 1](source, source_step, destination, destination_step, pixel_count);
}

ImageView concatenate_channels(std::span<const ImageView> inputs, int channel_count, Rect region,
                               Buffer& buffer) {
  const ImageView& first_input = inputs.front();
  if (first_input.channel_count == channel_count) return first_input;
  const MutableImageView output(region, channel_count, first_input.sample_type, buffer);
  const int input_bytes = first_input.get_pixel_bytes();
  const int output_bytes = output.get_pixel_bytes();
  constexpr std::array interleave_functions{interleave_row<uint8_t>, interleave_row<uint16_t>,
                                            interleave_row<uint32_t>};
  for (int y = region.y; y < region.get_bottom(); ++y) {
    int x = region.x;
    if (first_input.channel_count == 1)
      x += interleave_functions[static_cast<int>(output.sample_type)](inputs, y, output);
    for (int offset = 0; offset < output_bytes; offset += input_bytes) {
      copy_strided_pixels(inputs[offset / input_bytes].at(x, y), input_bytes,
                          output.get_mutable_pixel(x, y) + offset, output_bytes,
                          std::min(input_bytes, output_bytes - offset), region.get_right() - x);
    }
  }
  return output;
}

}  // namespace headrace
