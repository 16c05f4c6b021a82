#include "core/hash.hpp"
#include <libdeflate.h>
#include "core/random.hpp"

namespace headrace {

Hasher& Hasher::add(uint64_t value) {
  value_ = mix_bits(value_ + 1) ^ value;
  return *this;
}

Hasher& Hasher::add(ByteSpan bytes) {
  return add(bytes.size() << 32 | libdeflate_crc32(0, bytes.data(), bytes.size()));
}

}  // namespace headrace
