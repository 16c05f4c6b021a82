#pragma once

#include "data/sources/registry.hpp"

namespace headrace::fuzz {

/// Processes one fuzzer input. Each target defines this function. An InputError is a pass, and any other
/// exception is a failure.
void run_target(ByteSpan input);

/// Writes a file in a scratch directory, creating its parent directories. The files are removed before the
/// next input.
std::filesystem::path write_input_file(const std::string& name, ByteSpan content);
/// Writes a valid image of 8x6 black pixels, which also serves as a mask.
std::filesystem::path write_image(const std::string& name);

/// Recomputes a PNG's checksums, which would otherwise reject nearly every mutation. Other files are not
/// changed.
void fix_png_checksums(std::span<uint8_t> file);

/// Calls every accessor of `source` for its first samples, and decodes the small ones.
void read_samples(const Source& source);

/// Fails the fuzzing run unless `condition` is true.
void check_invariant(bool condition, const char* description);

}  // namespace headrace::fuzz
