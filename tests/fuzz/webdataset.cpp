#include <fmt/format.h>

#include <numeric>

#include "data/sources/common/error_collector.hpp"
#include "fuzz/fuzz.hpp"

void headrace::fuzz::run_target(ByteSpan input) {
  // The header checksums would reject any mutation, so they are recomputed for each block that has the tar
  // magic.
  constexpr size_t block_bytes = 512;
  constexpr size_t checksum_offset = 148;
  std::string tar(as_text(input));
  for (size_t offset = 0; offset + block_bytes <= tar.size(); offset += block_bytes) {
    if (tar.compare(offset + 257, 5, "ustar") != 0) continue;
    tar.replace(offset + checksum_offset, 8, 8, ' ');
    const ByteSpan header = as_bytes(tar).subspan(offset, block_bytes);
    tar.replace(offset + checksum_offset, 6,
                fmt::format("{:06o}", std::accumulate(header.begin(), header.end(), 0)));
  }
  const auto path = write_input_file("shard.tar", as_bytes(tar));
  for (const TargetFields required_fields :
       {TargetFields{.has_label = true}, {.has_mask = true}, {.has_text = true}})
    ErrorCollector().try_call([&] {
      read_samples(*open_source(path, {.class_names = {"0", "1"}, .required_fields = required_fields}));
    });
}
