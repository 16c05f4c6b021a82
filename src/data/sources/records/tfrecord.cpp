// Reads the TFRecord framing and the tf.train.Example messages inside it.

#include <fmt/format.h>
#include <isa-l/crc.h>

#include <bit>
#include <cstring>
#include <protozero/pbf_reader.hpp>

#include "core/error.hpp"
#include "core/text/line_reader.hpp"
#include "data/sources/records/shard_format.hpp"

namespace headrace::records {
namespace {

using protozero::pbf_reader;
using WireType = protozero::pbf_wire_type;

// A record consists of the payload length, its checksum, the payload, and the payload's checksum.
constexpr size_t length_bytes = 8;
constexpr size_t checksum_bytes = 4;
constexpr size_t header_bytes = length_bytes + checksum_bytes;

template <class T>
T load_unaligned(ByteSpan bytes) {
  T value;
  std::memcpy(&value, bytes.data(), sizeof value);
  return value;
}

bool ends_with_checksum(ByteSpan bytes) {
  return compute_masked_crc(bytes.first(bytes.size() - checksum_bytes)) ==
         load_unaligned<uint32_t>(bytes.last(checksum_bytes));
}

bool matches_header(ByteSpan prefix) {
  return prefix.size() >= header_bytes && ends_with_checksum(prefix.first(header_bytes));
}

void scan_records(ByteSpan remaining_bytes, const std::function<void(const RecordSpan&)>& callback) {
  while (!remaining_bytes.empty()) {
    if (remaining_bytes.size() < header_bytes) fail_input("it is truncated in its header");
    if (!matches_header(remaining_bytes)) fail_input("the checksum of its length is wrong");
    const auto length = load_unaligned<uint64_t>(remaining_bytes);
    if (length > max_record_bytes)
      fail_input("it has {} bytes, which is over the limit of {}", length, max_record_bytes);
    const size_t record_bytes = header_bytes + length + checksum_bytes;
    if (record_bytes > remaining_bytes.size())
      fail_input("it is truncated after {} of its {} bytes", remaining_bytes.size(), record_bytes);
    callback({.bytes = remaining_bytes.first(record_bytes),
              .hash = load_unaligned<uint32_t>(remaining_bytes.subspan(record_bytes - checksum_bytes))});
    remaining_bytes = remaining_bytes.subspan(record_bytes);
  }
}

bool has_valid_checksum(ByteSpan record) {
  return matches_header(record) && ends_with_checksum(record.subspan(header_bytes));
}

pbf_reader make_pbf_reader(ByteSpan bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

ByteSpan read_bytes_field(pbf_reader& message) {
  const protozero::data_view view = message.get_view();
  return as_bytes({view.data(), view.size()});
}

template <class Function>
auto translate_protobuf_errors(const Function& function) {
  try {
    return function();
  } catch (const protozero::exception&) {
    fail_input("it is not a tf.train.Example");
  }
}

// Calls `callback` with the field number and the bytes of each length-delimited field of a message.
template <class Callback>
void for_each_bytes_field(ByteSpan bytes, const Callback& callback) {
  for (pbf_reader message = make_pbf_reader(bytes); message.next();) {
    const uint32_t field = message.tag();
    message.wire_type() == WireType::length_delimited ? callback(field, read_bytes_field(message))
                                                      : message.skip();
  }
}

Feature parse_entry(ByteSpan entry) {
  Feature feature{.kind = Feature::Kind::strings};
  for_each_bytes_field(entry, [&](uint32_t field, ByteSpan value) {
    if (field == 1) feature.key = as_text(value);
    if (field != 2) return;
    for_each_bytes_field(value, [&](uint32_t kind, ByteSpan list) {
      if (kind > static_cast<uint32_t>(Feature::Kind::integers)) return;
      feature.kind = static_cast<Feature::Kind>(kind);
      feature.data = list;
    });
  });
  return feature;
}

Features parse_record(ByteSpan record) {
  constexpr size_t max_feature_count = 10'000;
  return translate_protobuf_errors([&] {
    Features features;
    const ByteSpan example = record.subspan(header_bytes, record.size() - header_bytes - checksum_bytes);
    for_each_bytes_field(example, [&](uint32_t example_field, ByteSpan feature_map) {
      if (example_field != 1) return;
      for_each_bytes_field(feature_map, [&](uint32_t map_field, ByteSpan entry) {
        if (map_field == 1) features.push_back(parse_entry(entry));
        if (features.size() > max_feature_count)
          fail_input("it has more features than the limit of {}", max_feature_count);
      });
    });
    return features;
  });
}

// Writers may store numbers as one packed field or as one field per number.
void append_numeric_values(pbf_reader& list, Feature::Kind kind, std::vector<double>& numeric_values) {
  const WireType wire_type = list.wire_type();
  const bool is_float = kind == Feature::Kind::floats;
  if (wire_type == WireType::length_delimited && is_float) {
    for (const float value : list.get_packed_float()) numeric_values.push_back(value);
  } else if (wire_type == WireType::length_delimited) {
    for (const int64_t value : list.get_packed_int64()) numeric_values.push_back(static_cast<double>(value));
  } else if (wire_type == (is_float ? WireType::fixed32 : WireType::varint)) {
    numeric_values.push_back(is_float ? list.get_float() : static_cast<double>(list.get_int64()));
  } else {
    list.skip();
  }
}

}  // namespace

const ShardFormat tfrecord_format{"tfrecord", matches_header, scan_records, has_valid_checksum, parse_record};

uint32_t compute_masked_crc(ByteSpan bytes) {
  const uint32_t crc =
      ~crc32_iscsi(const_cast<uint8_t*>(bytes.data()), static_cast<int>(bytes.size()), UINT32_MAX);
  return std::rotr(crc, 15) + 0xa282ead8;
}

std::vector<std::string_view> Feature::get_strings() const {
  if (kind == Kind::file) return {as_text(data)};
  if (kind != Kind::strings && !data.empty()) fail_input("{} contains numbers, but bytes are required", key);
  return translate_protobuf_errors([&] {
    std::vector<std::string_view> values;
    for_each_bytes_field(data, [&](uint32_t field, ByteSpan value) {
      if (field == 1) values.push_back(as_text(value));
    });
    return values;
  });
}

ByteSpan Feature::get_bytes() const {
  const std::vector<std::string_view> values = get_strings();
  if (values.size() != 1) fail_input("{} contains {} values, but one is required", key, values.size());
  return as_bytes(values.front());
}

std::vector<double> Feature::get_numbers() const {
  std::vector<double> values;
  if (kind == Kind::file || kind == Kind::strings) {
    for (std::string_view text : get_strings()) {
      if (text.starts_with("\xef\xbb\xbf")) text.remove_prefix(3);
      const auto number = parse_number(trim_text(text, " \t\r\n"));
      if (!number) fail_input("{} contains {:?}, but a number is required", key, text.substr(0, 40));
      values.push_back(*number);
    }
    return values;
  }
  return translate_protobuf_errors([&] {
    for (pbf_reader list = make_pbf_reader(data); list.next(1);) append_numeric_values(list, kind, values);
    return std::move(values);
  });
}

}  // namespace headrace::records
