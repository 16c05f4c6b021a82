#include "train/logging/tensorboard.hpp"

#include <protozero/pbf_writer.hpp>

#include "data/sources/records/shard_format.hpp"

namespace headrace {
namespace {

// The field numbers are those of TensorFlow's event.proto and summary.proto.
enum EventField { wall_time = 1, event_step = 2, file_version = 3, summary = 5 };
enum SummaryField { summary_value = 1 };
enum ValueField { tag = 1, simple_value = 2 };

template <class T>
std::string encode_little_endian(T value) {
  return {reinterpret_cast<const char*>(&value), sizeof value};
}

std::string append_checksum(const std::string& bytes) {
  return bytes + encode_little_endian(records::compute_masked_crc(as_bytes(bytes)));
}

std::string encode_tfrecord(const std::string& payload) {
  return append_checksum(encode_little_endian<uint64_t>(payload.size())) + append_checksum(payload);
}

}  // namespace

std::string encode_version_event(double time) {
  std::string payload;
  protozero::pbf_writer event(payload);
  event.add_double(wall_time, time);
  event.add_string(file_version, "brain.Event:2");
  return encode_tfrecord(payload);
}

std::string encode_scalar_event(double time, int64_t step, const Metrics& values) {
  std::string scalars;
  protozero::pbf_writer summary_writer(scalars);
  for (const auto& [name, scalar] : values) {
    protozero::pbf_writer value_writer(summary_writer, summary_value);
    value_writer.add_string(tag, name);
    value_writer.add_float(simple_value, static_cast<float>(scalar));
  }
  std::string payload;
  protozero::pbf_writer event(payload);
  event.add_double(wall_time, time);
  event.add_int64(event_step, step);
  event.add_message(summary, scalars);
  return encode_tfrecord(payload);
}

}  // namespace headrace
