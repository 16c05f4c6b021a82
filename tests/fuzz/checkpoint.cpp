// Fuzzes a checkpoint's header, including its recipe and state. The input is the header, so the length prefix
// is always valid.

#include "train/checkpoint/checkpoint.hpp"
#include "fuzz/fuzz.hpp"

void headrace::fuzz::run_target(ByteSpan input) {
  const uint64_t length = input.size();
  std::string file(reinterpret_cast<const char*>(&length), sizeof length);
  file.append(as_text(input)).append(64, '\0');
  for (const NamedTensor& tensor : parse_checkpoint(as_bytes(file), "/nowhere/last.safetensors").tensors)
    check_invariant(as_text(tensor.bytes).find_first_not_of('\0') == std::string_view::npos,
                    "tensors are inside the data section");
}
