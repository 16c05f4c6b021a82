#pragma once

#include <unistd.h>

#include "core/error.hpp"
#include "core/file_io.hpp"

namespace headrace {

/// Fills `output` with the bytes of `file` from `offset`. Throws InputError without a file location.
inline void read_file_range(const InputFile& file, uint64_t offset, std::span<uint8_t> output) {
  while (!output.empty()) {
    const ssize_t read_bytes = TEMP_FAILURE_RETRY(
        pread(file.descriptor(), output.data(), output.size(), static_cast<off_t>(offset)));
    if (read_bytes <= 0) fail_input("it cannot be read");
    output = output.subspan(read_bytes);
    offset += read_bytes;
  }
}

}  // namespace headrace
