#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "core/file_io.hpp"

namespace headrace {

/// A contiguous row-major tensor on the host.
struct NamedTensor {
  std::string name;
  std::string dtype;  ///< The safetensors name, such as "F32" or "I64".
  std::vector<int64_t> shape;
  ByteSpan bytes;                     ///< Need not be aligned.
  std::shared_ptr<const void> owner;  ///< Keeps `bytes` alive. May be null.
};

/// The contents of a .safetensors file.
struct TensorFile {
  std::map<std::string, std::string> metadata;
  std::vector<NamedTensor> tensors;
};

/// The metadata key of `compute_checksum`. `parse_safetensors` verifies it in any file that has it.
constexpr const char* checksum_key = "headrace_checksum";

/// The metadata key of a checkpoint's format version. Other files lack it.
constexpr const char* checkpoint_format_key = "headrace_checkpoint";

inline bool is_checkpoint(const TensorFile& file) { return file.metadata.contains(checkpoint_format_key); }

/// Returns the CRC-32 of the tensors and of the metadata whose keys do not start with "headrace_".
std::string compute_checksum(const TensorFile& file);

/// Writes `file` atomically. Throws Error on failure.
void write_safetensors(const std::filesystem::path& path, const TensorFile& file);

/// Parses a safetensors file. The returned tensors point into `bytes`. Throws InputError, whose message
/// states `file_name` and the problem but no fix.
TensorFile parse_safetensors(ByteSpan bytes, const std::string& file_name);

}  // namespace headrace
