#pragma once

#include <atomic>
#include <mutex>
#include <optional>

#include "core/page_buffer.hpp"
#include "image/cuda/device_api.hpp"

namespace headrace::cuda {

/// Caches complete decoded images in device memory, if the dataset fits there. It never evicts. It is
/// thread-safe.
class DeviceCache {
 public:
  struct Image {
    const uint8_t* data;  ///< Contiguous, with the EXIF orientation applied.
    Size size;
    int channel_count;
  };

  /// If `budget_bytes` is unset, all such caches of the process share one eighth of the device memory.
  DeviceCache(Gpu& gpu, int64_t sample_count, int64_t key_count, std::optional<int64_t> budget_bytes);
  DeviceCache(const DeviceCache&) = delete;
  DeviceCache& operator=(const DeviceCache&) = delete;
  ~DeviceCache();

  /// Returns the cached image, or null on a cache miss.
  const Image* find(int64_t key) const;
  /// Records the size of a candidate image. Returns whether the dataset would fit, extrapolating from the
  /// candidates so far.
  bool should_admit(int64_t image_bytes);
  /// Returns device memory for an image, or null if the cache is full or `key` is already reserved.
  uint8_t* reserve(int64_t key, Size size, int channel_count);
  /// Makes an image visible to `find`. Its reserved memory must have been filled.
  void publish(int64_t key);
  int64_t get_allocated_bytes() const { return allocated_bytes_; }

 private:
  enum class State { absent, reserved, ready };
  struct Entry {
    Image image;
    State state;
  };

  Entry& get_entry(int64_t key) const { return reinterpret_cast<Entry*>(entries_.data())[key]; }
  int64_t estimate_dataset_bytes() const;
  int64_t get_capacity_bytes() const;
  bool allocate_slab(int64_t min_bytes);

  Gpu& gpu_;
  int64_t sample_count_;
  bool uses_shared_budget_;
  int64_t device_bytes_;
  int64_t budget_bytes_;
  PageBuffer entries_;
  std::atomic<int64_t> candidate_count_ = 0;
  std::atomic<int64_t> candidate_bytes_ = 0;
  std::atomic<int64_t> allocated_bytes_ = 0;
  std::atomic<bool> is_full_ = false;

  std::mutex mutex_;  // Guards the members below.
  std::vector<Allocation> slabs_;
  uint8_t* next_address_ = nullptr;
  int64_t remaining_slab_bytes_ = 0;
};

}  // namespace headrace::cuda
