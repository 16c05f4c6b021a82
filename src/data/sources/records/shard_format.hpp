#pragma once

#include <functional>
#include <vector>

#include "core/file_io.hpp"

// Defines the interface of the two shard formats, TFRecord and WebDataset. Invalid input throws InputError
// without a file location.

namespace headrace::records {

/// The maximum size of one record, or of one sample's files in a tar.
constexpr size_t max_record_bytes = size_t{1} << 30;

/// One named value of a record: a feature of a tf.train.Example, or a file of a WebDataset sample.
struct Feature {
  enum class Kind { file, strings, floats, integers };

  /// Returns the contents of the file, or the feature's only string.
  ByteSpan get_bytes() const;
  std::vector<std::string_view> get_strings() const;
  /// Returns the values as numbers, for any kind. Files and strings are parsed as text.
  std::vector<double> get_numbers() const;

  std::string key;
  Kind kind = Kind::file;
  ByteSpan data;  ///< The file's contents, or the value list as a serialized protocol buffer.
};

/// The features of one record, as views into its bytes.
using Features = std::vector<Feature>;

/// The location of a record in its shard.
struct RecordSpan {
  ByteSpan bytes;
  std::string_view name;  ///< The sample name in a tar, valid during the callback. Otherwise empty.
  uint64_t hash = 0;      ///< A hash that differs between most records.
};

/// The functions that read one shard format.
struct ShardFormat {
  std::string_view name;
  /// Returns whether a file that starts with `prefix` has this format. 512 bytes are sufficient.
  bool (*matches_header)(ByteSpan prefix);
  /// Calls `callback` for each record in order, and accesses little more than the headers.
  void (*scan_records)(ByteSpan shard, const std::function<void(const RecordSpan&)>& callback);
  /// Returns whether the bytes of `record` match its checksums.
  bool (*has_valid_checksum)(ByteSpan record);
  Features (*parse_record)(ByteSpan record);
};

extern const ShardFormat tfrecord_format;
extern const ShardFormat webdataset_format;

/// Returns the masked CRC-32C that follows the length and the payload of a TFRecord.
uint32_t compute_masked_crc(ByteSpan bytes);

}  // namespace headrace::records
