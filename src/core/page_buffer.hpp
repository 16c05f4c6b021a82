#pragma once

#include <cstddef>
#include <cstdint>

namespace headrace {

/// A zero-initialized anonymous memory mapping that uses transparent huge pages if available. Pages are
/// committed on first access, and the destructor returns them to the operating system. Throws Error.
class PageBuffer {
 public:
  explicit PageBuffer(size_t size_bytes);
  PageBuffer(const PageBuffer&) = delete;
  PageBuffer& operator=(const PageBuffer&) = delete;
  ~PageBuffer();

  uint8_t* data() const { return data_; }
  size_t size() const { return size_; }

 private:
  uint8_t* data_;
  size_t size_;
};

}  // namespace headrace
