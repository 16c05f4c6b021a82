#include "serialization/safetensors.hpp"

#include <fmt/format.h>
#include <libdeflate.h>

#include <algorithm>
#include <cstring>
#include <nlohmann/json.hpp>

#include "core/error.hpp"

namespace headrace {
namespace {

using nlohmann::json;

// The safetensors format defines this limit.
constexpr uint64_t max_header_bytes = 100'000'000;

// Each dtype name except "BOOL" contains its bit width, as in "BF16" and "F8_E4M3".
size_t get_element_size(const std::string& dtype) {
  const size_t first_digit_position = dtype.find_first_of("123456789");
  return first_digit_position == std::string::npos
             ? 1
             : std::strtoul(dtype.c_str() + first_digit_position, nullptr, 10) / 8;
}

bool has_consistent_size(const NamedTensor& tensor) {
  uint64_t expected_bytes = get_element_size(tensor.dtype);
  for (const int64_t extent : tensor.shape) {
    if (extent < 0 || __builtin_mul_overflow(expected_bytes, extent, &expected_bytes)) return false;
  }
  return expected_bytes == tensor.bytes.size();
}

}  // namespace

std::string compute_checksum(const TensorFile& file) {
  uint32_t checksum = 0;
  const auto add_bytes = [&](ByteSpan bytes) {
    // A null pointer would reset the checksum.
    if (!bytes.empty()) checksum = libdeflate_crc32(checksum, bytes.data(), bytes.size());
  };
  // Text is hashed as the header stores it, with invalid UTF-8 replaced.
  const auto add_json = [&](const json& value) {
    add_bytes(as_bytes(value.dump(-1, ' ', false, json::error_handler_t::replace)));
  };
  for (const auto& [key, value] : file.metadata) {
    if (!key.starts_with("headrace_")) add_json(json::array({key, value}));
  }
  std::vector<NamedTensor> tensors = file.tensors;
  std::ranges::sort(tensors, {}, &NamedTensor::name);
  for (const NamedTensor& tensor : tensors) {
    add_json(json::array({tensor.name, tensor.dtype, tensor.shape}));
    add_bytes(tensor.bytes);
  }
  return fmt::format("{:08x}", checksum);
}

void write_safetensors(const std::filesystem::path& path, const TensorFile& file) {
  // Sorting by descending element size keeps every tensor aligned.
  std::vector<NamedTensor> tensors = file.tensors;
  std::ranges::stable_sort(tensors, std::greater{},
                           [](const auto& tensor) { return get_element_size(tensor.dtype); });

  json header{{"__metadata__", file.metadata}};
  size_t offset = 0;
  for (const NamedTensor& tensor : tensors) {
    const size_t end = offset + tensor.bytes.size();
    header[tensor.name] = {{"dtype", tensor.dtype}, {"shape", tensor.shape}, {"data_offsets", {offset, end}}};
    offset = end;
  }
  std::string header_text = header.dump(-1, ' ', false, json::error_handler_t::replace);
  header_text.resize((header_text.size() + 7) / 8 * 8, ' ');
  const uint64_t header_bytes = header_text.size();

  AtomicFile output(path);
  output.write(ByteSpan(reinterpret_cast<const uint8_t*>(&header_bytes), sizeof header_bytes));
  output.write(header_text);
  for (const NamedTensor& tensor : tensors) output.write(tensor.bytes);
  output.commit();
}

TensorFile parse_safetensors(ByteSpan bytes, const std::string& file_name) {
  uint64_t header_bytes = 0;
  if (bytes.size() >= sizeof header_bytes) std::memcpy(&header_bytes, bytes.data(), sizeof header_bytes);
  if (header_bytes == 0 || header_bytes > bytes.size() - sizeof header_bytes) {
    fail_input("{} is truncated, or is not a safetensors file", file_name);
  }
  if (header_bytes > max_header_bytes)
    fail_input("{} has a header over the limit of {} bytes", file_name, max_header_bytes);
  const ByteSpan data = bytes.subspan(sizeof header_bytes + header_bytes);
  TensorFile file;
  try {
    const json header = json::parse(as_text(bytes.subspan(sizeof header_bytes, header_bytes)));
    for (const auto& [key, entry] : header.items()) {
      if (key == "__metadata__") {
        entry.get_to(file.metadata);
        continue;
      }
      for (const char* field_name : {"data_offsets", "shape"}) {
        for (const json& value : entry.at(field_name)) {
          if (!value.is_number_unsigned()) fail_input("{} has a corrupt header", file_name);
        }
      }
      const auto [begin, end] = entry.at("data_offsets").get<std::pair<uint64_t, uint64_t>>();
      if (begin > end || end > data.size())
        fail_input("{} is truncated after {} bytes", file_name, bytes.size());
      file.tensors.push_back({.name = key,
                              .dtype = entry.at("dtype").get<std::string>(),
                              .shape = entry.at("shape").get<std::vector<int64_t>>(),
                              .bytes = data.subspan(begin, end - begin)});
      if (!has_consistent_size(file.tensors.back()))
        fail_input("{} is corrupt: the byte size of {} does not match its shape", file_name, key);
    }
  } catch (const json::exception&) {
    fail_input("{} has a corrupt header", file_name);
  }
  const auto stored_checksum = file.metadata.find(checksum_key);
  if (stored_checksum != file.metadata.end() && stored_checksum->second != compute_checksum(file))
    fail_input("{} is corrupt: its contents do not match the {} in its metadata", file_name, checksum_key);
  return file;
}

}  // namespace headrace
