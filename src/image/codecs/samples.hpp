#pragma once

#include <span>

#include "image/buffer.hpp"
#include "image/pixels.hpp"

// Converts the samples of a file to a SampleType, and rearranges channels. Pointers need no alignment.

namespace headrace {

/// The encoding of a sample in a file.
struct SampleFormat {
  enum class Kind : uint8_t { unsigned_integer, signed_integer, floating_point };

  Kind kind = Kind::unsigned_integer;
  int bit_depth = 8;  ///< If it is not a multiple of 8, samples are packed, most significant bit first.
  bool is_big_endian = false;

  bool is_supported() const;
  /// Returns uint8 or uint16 for unsigned integers that fit, and otherwise float32.
  SampleType get_decoded_type() const;
  /// Returns whether the samples already have the decoded type.
  bool is_native() const;
  int64_t get_row_bytes(int64_t sample_count) const { return (sample_count * bit_depth + 7) / 8; }
  bool operator==(const SampleFormat&) const = default;
};

/// A non-owning view of interleaved samples, as a file stores them, that cover `region` of an image.
struct StoredSamples {
  const uint8_t* data = nullptr;
  ptrdiff_t stride = 0;
  int channel_count = 1;
  Rect region;
  SampleFormat format;
};

/// A view of pixels that may be modified.
struct MutableImageView : ImageView {
  /// Reserves contiguous rows in `buffer`.
  MutableImageView(Rect pixel_region, int pixel_channel_count, SampleType type, Buffer& buffer);

  template <class T = uint8_t>
  T* get_mutable_pixel(int x, int y) const {
    return reinterpret_cast<T*>(const_cast<uint8_t*>(at(x, y)));
  }
};

/// Throws InputError if `size_bytes` is over the limit for a decoded image.
void check_decoded_bytes(int64_t size_bytes);

/// Converts the pixels that are in both `samples.region` and `output.region`. Values are not scaled.
void convert_samples(const StoredSamples& samples, const MutableImageView& output);
/// Returns `region` of `samples` in the decoded type. Native, aligned samples are not copied into `buffer`.
ImageView decode_samples(const StoredSamples& samples, Rect region, Buffer& buffer);

/// Copies `pixel_count` pixels of `pixel_bytes` each, which is at most that of 16 float32 channels. The steps
/// are in bytes.
void copy_strided_pixels(const uint8_t* source, ptrdiff_t source_step, uint8_t* destination,
                         ptrdiff_t destination_step, int pixel_bytes, int pixel_count);

/// Returns `region` with the first `channel_count` channels of the concatenated `inputs`, which have equal
/// sample types and channel counts. A single input with `channel_count` channels is not copied into `buffer`.
ImageView concatenate_channels(std::span<const ImageView> inputs, int channel_count, Rect region,
                               Buffer& buffer);

}  // namespace headrace
