#pragma once

#include "image/codecs/codec.hpp"
#include "image/codecs/orientation.hpp"

namespace headrace {

enum class DecodeMode {
  standard,
  /// Gives the pixels of Pillow's `Image.open(file).convert("RGB")`, which ignores alpha and the orientation
  /// in EXIF data. A file for which Pillow's pixels would differ in another way throws InputError.
  pillow,
};

/// Decodes a stored image to EXIF-oriented pixels with the file's own sample values and 1 to
/// `max_channel_count` channels, and detects the format from its signature. It is not thread-safe. A corrupt
/// image throws InputError with the reason only; the caller adds the file name.
class Decoder {
 public:
  /// Reads the header and returns the oriented size. `image` must remain valid until the next `open`.
  Size open(StoredImage image, DecodeMode mode = DecodeMode::standard);

  /// Returns whether `decode` accepts a `reduction` other than 1.
  bool supports_reduction() const { return header_.supports_reduction; }
  /// Returns whether `build_index` may succeed.
  bool is_indexable() const { return header_.is_indexable; }
  Orientation orientation() const { return orientation_; }
  /// Returns the number of decoded channels.
  int get_channel_count() const { return channel_count_; }
  SampleType get_sample_type() const { return header_.sample_type; }
  /// Returns whether the last decoded channel is alpha. See `StoredImage` for when alpha is decoded.
  bool has_alpha() const { return header_.has_alpha && channel_count_ == header_.channel_count; }
  /// Returns the RGB triple of each palette index if the decoded values are indices, and otherwise nothing.
  ByteSpan get_palette() const { return header_.palette; }
  /// Returns the oriented size divided by `reduction`, rounded up.
  Size size(int reduction = 1) const;

  /// Returns pixels that cover `region` of the image at 1 / `reduction` of its size. They are identical to
  /// those of a full decode, and valid until the next call.
  ImageView decode(Rect region, int reduction = 1);
  /// Decodes the entire image, which detects all corruption that decoding any region would.
  ImageView decode_all() { return decode(Rect::from_size(size())); }

  /// The next three methods forward to Codec. Their results are empty for an image that is not an encoded
  /// file.
  std::optional<jpeg::BaselineScan> read_baseline_scan() {
    return codec_ != nullptr && channel_count_ == header_.channel_count ? codec_->read_baseline_scan()
                                                                        : std::nullopt;
  }
  std::vector<uint8_t> build_index() {
    return codec_ != nullptr ? codec_->build_index() : std::vector<uint8_t>();
  }
  std::vector<uint8_t> transcode_for_indexing() {
    return codec_ != nullptr ? codec_->transcode_for_indexing() : std::vector<uint8_t>();
  }

 private:
  Codec& select_codec(ByteSpan file);

  std::vector<std::unique_ptr<Codec>> codecs_;  ///< One per signature, created on first use.
  Codec* codec_ = nullptr;
  ImageView raw_pixels_;
  FileHeader header_;
  DecodeMode mode_ = DecodeMode::standard;
  int channel_count_ = 3;
  Orientation orientation_;
  Buffer decode_buffer_;
  Buffer channel_buffer_;
  Buffer oriented_buffer_;
};

}  // namespace headrace
