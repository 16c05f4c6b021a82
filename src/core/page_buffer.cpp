#include "core/page_buffer.hpp"

#include <sys/mman.h>

#include "core/error.hpp"

namespace headrace {

PageBuffer::PageBuffer(size_t size_bytes) : size_(size_bytes) {
  void* address =
      mmap(nullptr, size_bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (address == MAP_FAILED)
    fail("{} MB of memory cannot be allocated; use a smaller batch or cache", size_bytes >> 20);
  madvise(address, size_bytes, MADV_HUGEPAGE);
  data_ = static_cast<uint8_t*>(address);
}

PageBuffer::~PageBuffer() { munmap(data_, size_); }

}  // namespace headrace
