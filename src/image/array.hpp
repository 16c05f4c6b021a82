#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

namespace headrace {

enum class DType { uint8, float16, bfloat16, float32, int64 };

constexpr size_t get_element_size(DType dtype) {
  return dtype == DType::uint8 ? 1 : dtype == DType::float32 ? 4 : dtype == DType::int64 ? 8 : 2;
}

/// The memory order of a batch's axes.
enum class Layout { nchw, nhwc };

/// Identifies a CUDA device by its index, or the host if the index is negative.
struct Device {
  int index = -1;

  bool is_cuda() const { return index >= 0; }
  bool operator==(const Device&) const = default;
};

/// A dense row-major array. Its memory is valid while any copy of `owner` exists, even after the loader is
/// destroyed, and is recycled when the last copy is released, on any thread. A CUDA array is fully written
/// when it is returned, and the consumer must keep an owner until its GPU work has completed.
struct Array {
  void* data = nullptr;
  DType dtype = DType::uint8;
  std::vector<int64_t> shape;  ///< Empty if the batch does not have this field.
  Device device;
  std::shared_ptr<void> owner;

  explicit operator bool() const { return !shape.empty(); }
  template <class T>
  T* get_data() const {
    return static_cast<T*>(data);
  }
  size_t size_bytes() const {
    size_t total_bytes = get_element_size(dtype);
    for (const int64_t extent : shape) total_bytes *= extent;
    return total_bytes;
  }
};

}  // namespace headrace
