#pragma once

#include <cstdint>
#include "core/file_io.hpp"

namespace headrace {

/// An incremental hash of a sequence of values. The result is the same on every host.
class Hasher {
 public:
  Hasher& add(uint64_t value);
  Hasher& add(ByteSpan bytes);
  uint64_t value() const { return value_; }

 private:
  uint64_t value_ = 0;
};

}  // namespace headrace
