#include "image/cuda/device_cache.hpp"

#include <utility>

namespace headrace::cuda {
namespace {

constexpr int64_t max_slab_bytes = int64_t{256} << 20;

std::atomic<int64_t> shared_allocated_bytes = 0;

}  // namespace

DeviceCache::DeviceCache(Gpu& gpu, int64_t sample_count, int64_t key_count,
                         std::optional<int64_t> budget_bytes)
    : gpu_(gpu),
      sample_count_(sample_count),
      uses_shared_budget_(!budget_bytes),
      device_bytes_(static_cast<int64_t>(gpu.get_total_bytes())),
      budget_bytes_(budget_bytes.value_or(device_bytes_ / 8)),
      entries_(key_count * sizeof(Entry)) {}

DeviceCache::~DeviceCache() {
  if (uses_shared_budget_) shared_allocated_bytes -= allocated_bytes_;
}

const DeviceCache::Image* DeviceCache::find(int64_t key) const {
  return std::atomic_ref(get_entry(key).state).load() == State::ready ? &get_entry(key).image : nullptr;
}

int64_t DeviceCache::estimate_dataset_bytes() const {
  return candidate_bytes_ / std::max<int64_t>(candidate_count_, 1) * sample_count_;
}

// The capacity includes the bytes that this cache has already allocated.
int64_t DeviceCache::get_capacity_bytes() const {
  return uses_shared_budget_ ? budget_bytes_ - (shared_allocated_bytes - allocated_bytes_) : budget_bytes_;
}

bool DeviceCache::should_admit(int64_t image_bytes) {
  if (is_full_) return false;
  ++candidate_count_;
  candidate_bytes_ += image_bytes;
  return estimate_dataset_bytes() <= get_capacity_bytes();
}

bool DeviceCache::allocate_slab(int64_t min_bytes) {
  const int64_t slab_bytes =
      std::min(std::max(min_bytes, std::min(estimate_dataset_bytes() / 8, max_slab_bytes)),
               get_capacity_bytes() - allocated_bytes_);
  // The cache fills while the model runs. Without an explicit budget, it leaves memory that the model may
  // need.
  const int64_t headroom_bytes = uses_shared_budget_ ? device_bytes_ / 4 : 0;
  if (slab_bytes < min_bytes || static_cast<int64_t>(gpu_.get_free_bytes()) < slab_bytes + headroom_bytes)
    return false;
  next_address_ = slabs_.emplace_back(gpu_.allocate(slab_bytes)).get();
  remaining_slab_bytes_ = slab_bytes;
  allocated_bytes_ += slab_bytes;
  if (uses_shared_budget_) shared_allocated_bytes += slab_bytes;
  return true;
}

uint8_t* DeviceCache::reserve(int64_t key, Size size, int channel_count) {
  const int64_t image_bytes = size.get_area() * channel_count;
  const std::lock_guard lock(mutex_);
  const std::atomic_ref state(get_entry(key).state);
  if (is_full_ || state != State::absent) return nullptr;
  is_full_ = remaining_slab_bytes_ < image_bytes && !allocate_slab(image_bytes);
  if (is_full_) return nullptr;
  get_entry(key).image = {next_address_, size, channel_count};
  state = State::reserved;
  remaining_slab_bytes_ -= image_bytes;
  return std::exchange(next_address_, next_address_ + image_bytes);
}

void DeviceCache::publish(int64_t key) { std::atomic_ref(get_entry(key).state).store(State::ready); }

}  // namespace headrace::cuda
