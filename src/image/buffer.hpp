#pragma once

#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <memory>
#include <new>

namespace headrace {

/// A scratch buffer that is aligned for SIMD vectors and never shrinks.
class Buffer {
 public:
  /// Returns storage for `element_count` values. Growing discards the old contents, and new memory is zeroed.
  template <class T = uint8_t>
  T* reserve(size_t element_count) {
    const size_t required_bytes = element_count * sizeof(T) + alignment;
    if (required_bytes > capacity_bytes_) {
      memory_.reset();
      capacity_bytes_ = 0;
      // calloc does not commit untouched pages, so the extra capacity uses no physical memory.
      memory_.reset(std::calloc(required_bytes + required_bytes / 2, 1));
      if (!memory_) throw std::bad_alloc();
      capacity_bytes_ = required_bytes + required_bytes / 2;
    }
    auto* start = static_cast<uint8_t*>(memory_.get());
    return reinterpret_cast<T*>(start + (-reinterpret_cast<uintptr_t>(start) & (alignment - 1)));
  }

  /// Keeps `owner`, whose memory the caller uses instead of reserved storage, alive until the next call.
  void retain_owner(std::shared_ptr<const void> owner) { retained_owner_ = std::move(owner); }

 private:
  static constexpr size_t alignment = 64;
  struct FreeDeleter {
    void operator()(void* memory) const { std::free(memory); }
  };

  std::unique_ptr<void, FreeDeleter> memory_;
  size_t capacity_bytes_ = 0;
  std::shared_ptr<const void> retained_owner_;
};

}  // namespace headrace
