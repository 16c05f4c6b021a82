#pragma once

#include <array>
#include <bit>
#include <cstdint>
#include <string_view>

// Defines the on-disk layout of a pack. Numbers are little-endian, and offsets are relative to the start of
// the file.
//
//   Header | the sections of each sample | one Record per sample | class names | class IDs | vectors | image
//   IDs | options | Footer
//
// Version 2 added the crowd flag and the integer IDs. Version 3 added the flag value for difficult objects,
// sample types, channel limits, vectors, string image IDs and the options. Each addition uses bytes that are
// 0 in earlier versions.
//
// The options are the source's inferred options as YAML, with the value range of each sample type that needs
// one.

namespace headrace::pack {

static_assert(std::endian::native == std::endian::little);

constexpr std::string_view magic = "HEADRACE-PK\n";
constexpr uint32_t version = 3;
constexpr size_t sample_alignment = sizeof(float);

struct Header {
  std::array<char, magic.size()> magic_bytes{};
  uint32_t format_version = version;
};

/// The sections of a sample, in stored order.
enum SampleSection {
  image,  ///< An encoded file, or contiguous pixels.
  index,  ///< The JPEG tile index that Decoder builds.
  mask,   ///< Contiguous labels of 1 or 2 bytes each, or empty.
  boxes,  ///< An array of StoredBox.
  text,
  name,  ///< Padded with null bytes, so that each sample starts at a multiple of `sample_alignment`.
  section_count,
};

/// The index entry of one sample: the location of its sections, and its fixed-size fields.
struct Record {
  uint64_t offset = 0;
  int64_t label = 0;
  std::array<uint32_t, section_count> section_bytes{};
  int32_t width = 0;  ///< The width after EXIF orientation.
  int32_t height = 0;
  uint8_t raw_channel_count = 0;  ///< 0 if the image is an encoded file.
  uint8_t raw_sample_type = 0;    ///< A SampleType.
  int16_t channel_limit = 0;      ///< The `StoredImage::channel_limit` of an encoded file.
  uint32_t checksum = 0;          ///< CRC-32 of all sections.
};
static_assert(sizeof(Record) == 56);

struct StoredBox {
  float left, top, right, bottom;
  int32_t label;
  uint32_t crowd_flag;  ///< 1 for a crowd region, and 2 for a difficult object.
};

enum class ImageIdType : uint16_t {
  none,
  integer,  ///< One int64 per sample.
  /// For each sample, the uint64 end offset of its ID in the text that follows. An ID is `s` and a string,
  /// `i` and a decimal integer, or empty.
  text,
};

/// The last bytes of a pack, which locate and describe its tables.
struct Footer {
  uint64_t records_offset = 0;
  uint64_t sample_count = 0;
  uint64_t class_names_bytes = 0;  ///< Each class name is null-terminated.
  uint64_t fingerprint = 0;
  std::array<uint8_t, 4> target_flags{};  ///< 1 for each target present: label, mask, boxes, text.
  uint32_t channel_count = 3;
  uint8_t has_class_ids = 0;  ///< 1 if the pack stores one int64 per class.
  uint8_t has_vectors = 0;    ///< 1 if the pack stores one float per sample and class.
  ImageIdType image_id_type = ImageIdType::none;
  uint32_t checksum = 0;  ///< CRC-32 of all bytes from `records_offset` up to this field.
};
static_assert(sizeof(Footer) == 48);

}  // namespace headrace::pack
