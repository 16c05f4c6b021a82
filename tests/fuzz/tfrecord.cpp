// Fuzzes TFRecord files. The input is used first as one record's payload, since the checksums would reject
// any mutation, and then as an entire file.

#include "data/sources/common/error_collector.hpp"
#include "data/sources/records/shard_format.hpp"
#include "fuzz/fuzz.hpp"

void headrace::fuzz::run_target(ByteSpan input) {
  std::string record;
  const uint64_t length = input.size();
  for (const ByteSpan field : {ByteSpan(reinterpret_cast<const uint8_t*>(&length), sizeof length), input}) {
    const uint32_t checksum = records::compute_masked_crc(field);
    record.append(as_text(field)).append(reinterpret_cast<const char*>(&checksum), sizeof checksum);
  }
  const auto path = write_input_file("framed.tfrecord", as_bytes(record));
  // With explicit classes, a label in the millions does not allocate that many class names.
  const std::vector<std::string> class_names{"1", "2"};
  for (const TargetFields required_fields :
       {TargetFields{.has_label = true}, {.has_mask = true}, {.has_boxes = true}, {.has_text = true}})
    ErrorCollector().try_call([&] {
      read_samples(*open_source(path, {.class_names = class_names, .required_fields = required_fields}));
    });
  read_samples(*open_source(write_input_file("raw.tfrecord", input), {.class_names = class_names}));
}
