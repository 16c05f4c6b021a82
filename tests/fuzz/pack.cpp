// Fuzzes pack files. The checksums are recomputed after each mutation.

#include <libdeflate.h>

#include <numeric>

#include "data/sources/pack/format.hpp"
#include "fuzz/fuzz.hpp"

namespace headrace::fuzz {
namespace {

void fix_checksums(std::span<uint8_t> file) {
  pack::Footer footer;
  if (file.size() < sizeof footer) return;
  std::memcpy(&footer, file.last(sizeof footer).data(), sizeof footer);
  if (footer.records_offset > file.size() - sizeof footer) return;
  const std::span<uint8_t> tables = file.subspan(footer.records_offset);
  pack::Record record;
  for (size_t i = 0; i < footer.sample_count && (i + 1) * sizeof record <= tables.size(); ++i) {
    std::memcpy(&record, &tables[i * sizeof record], sizeof record);
    const uint64_t sample_bytes =
        std::accumulate(record.section_bytes.begin(), record.section_bytes.end(), uint64_t{0});
    if (record.offset >= file.size() || sample_bytes > file.size() - record.offset) continue;
    record.checksum = libdeflate_crc32(0, &file[record.offset], sample_bytes);
    std::memcpy(&tables[i * sizeof record], &record, sizeof record);
  }
  const uint32_t checksum = libdeflate_crc32(0, tables.data(), tables.size() - sizeof checksum);
  std::memcpy(tables.last(sizeof checksum).data(), &checksum, sizeof checksum);
}

}  // namespace

void run_target(ByteSpan input) {
  std::vector<uint8_t> file(input.begin(), input.end());
  fix_checksums(file);
  const auto path = write_input_file("a.pack", file);
  read_samples(*open_source(path, {.format = "pack"}));
  read_samples(*open_source(path, {.format = "pack", .class_names = {"1", "0"}}));
}

}  // namespace headrace::fuzz
