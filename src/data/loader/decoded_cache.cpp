#include "data/loader/decoded_cache.hpp"

#include <bit>
#include <cstring>
#include <utility>

#include "core/hash.hpp"
#include "core/system_resources.hpp"
#include "data/loader/loader_options.hpp"

namespace headrace {
namespace {

constexpr int64_t cache_line_bytes = 64;
constexpr int64_t block_bytes = int64_t{128} << 20;
static_assert(sizeof(ImageView) <= cache_line_bytes);

std::atomic<int64_t> shared_used_bytes = 0;

// Marks the entry of an image that is being decoded or is corrupt.
const ImageView reserved_sentinel;

// A JPEG's index is about 5% of the file. The margin covers the variation between files.
int64_t estimate_index_bytes(int64_t file_bytes) { return 2 * cache_line_bytes + file_bytes / 16; }

}  // namespace

struct DecodedCache::Block {
  PageBuffer buffer;
  Block* previous_block;
  std::atomic<int64_t> used_bytes;
};

DecodedCache::DecodedCache(int64_t key_count, int64_t sample_count, std::optional<int64_t> capacity_bytes,
                           int local_rank_count)
    : sample_count_(sample_count),
      uses_shared_budget_(!capacity_bytes),
      budget_bytes_(capacity_bytes ? *capacity_bytes
                                   : static_cast<int64_t>(default_cache_fraction *
                                                          static_cast<double>(get_available_memory_bytes() +
                                                                              shared_used_bytes) /
                                                          local_rank_count)),
      entries_(key_count * sizeof(void*)) {}

DecodedCache::~DecodedCache() {
  if (uses_shared_budget_) shared_used_bytes -= used_bytes_;
  for (Block* block = newest_block_; block != nullptr;) delete std::exchange(block, block->previous_block);
}

std::atomic_ref<const ImageView*> DecodedCache::get_entry(int64_t key) const {
  return std::atomic_ref(reinterpret_cast<const ImageView**>(entries_.data())[key]);
}

const ImageView* DecodedCache::find(int64_t key) const {
  const ImageView* pixels = get_entry(key).load();
  return pixels == &reserved_sentinel ? nullptr : pixels;
}

bool DecodedCache::try_claim_key(int64_t key) {
  const ImageView* expected_entry = nullptr;
  return get_entry(key).compare_exchange_strong(expected_entry, &reserved_sentinel);
}

void* DecodedCache::reserve_entry(int64_t key, Size size, int pixel_bytes, size_t indexable_file_bytes) {
  if (!try_claim_key(key)) return nullptr;
  int64_t spare_bytes = 0;
  if (indexable_file_bytes > 0) {
    const int64_t file_count = ++indexable_file_count_;
    const int64_t total_bytes = indexable_total_bytes_ += static_cast<int64_t>(indexable_file_bytes);
    spare_bytes =
        std::max<int64_t>(sample_count_ - file_count, 0) * estimate_index_bytes(total_bytes / file_count);
  }
  return try_allocate_entry(size.get_area() * pixel_bytes, spare_bytes);
}

// An index is stored as one row of bytes, which starts with the hash of its file.
ByteSpan DecodedCache::find_seek_index(int64_t key, ByteSpan file) const {
  const ImageView* entry = find(key);
  if (entry == nullptr) return {};
  const uint64_t file_hash = Hasher().add(file).value();
  if (std::memcmp(entry->data, &file_hash, sizeof file_hash) != 0) return {};
  return ByteSpan(entry->data, entry->region.width).subspan(sizeof file_hash);
}

ByteSpan DecodedCache::add_seek_index(int64_t key, ByteSpan file,
                                      const std::function<std::vector<uint8_t>()>& build_index) {
  const int64_t charged_bytes = uses_shared_budget_ ? shared_used_bytes : used_bytes_;
  if (charged_bytes + estimate_index_bytes(std::ssize(file)) > budget_bytes_ || !try_claim_key(key))
    return {};
  std::vector<uint8_t> row = build_index();
  if (row.empty()) return {};
  const auto file_hash = std::bit_cast<std::array<uint8_t, sizeof(uint64_t)>>(Hasher().add(file).value());
  row.insert(row.begin(), file_hash.begin(), file_hash.end());
  void* storage = try_allocate_entry(std::ssize(row), 0);
  if (storage == nullptr) return {};
  const ImageView* entry =
      fill_entry(key, storage, {row.data(), 0, 1, {0, 0, static_cast<int>(row.size()), 1}});
  return ByteSpan(entry->data, row.size()).subspan(file_hash.size());
}

void* DecodedCache::try_allocate_entry(int64_t data_bytes, int64_t spare_bytes) {
  const int64_t entry_bytes =
      cache_line_bytes + (data_bytes + cache_line_bytes - 1) / cache_line_bytes * cache_line_bytes;
  std::atomic<int64_t>& charged_bytes = uses_shared_budget_ ? shared_used_bytes : used_bytes_;
  int64_t previous_bytes = charged_bytes;
  do {
    if (previous_bytes + entry_bytes + spare_bytes > budget_bytes_) return nullptr;
  } while (!charged_bytes.compare_exchange_weak(previous_bytes, previous_bytes + entry_bytes));
  if (uses_shared_budget_) used_bytes_ += entry_bytes;
  return allocate_storage(entry_bytes);
}

void* DecodedCache::allocate_storage(int64_t size_bytes) {
  Block* block = newest_block_;
  if (block != nullptr) {
    const int64_t offset = block->used_bytes.fetch_add(size_bytes);
    if (offset + size_bytes <= static_cast<int64_t>(block->buffer.size()))
      return block->buffer.data() + offset;
  }
  // Threads that race here each add a block. The unused pages of a block are never touched, so they use no
  // physical memory.
  auto* new_block = new Block{PageBuffer(std::max(size_bytes, block_bytes)), block, size_bytes};
  while (!newest_block_.compare_exchange_weak(new_block->previous_block, new_block)) {
  }
  return new_block->buffer.data();
}

const ImageView* DecodedCache::fill_entry(int64_t key, void* storage, const ImageView& pixels) {
  uint8_t* data = static_cast<uint8_t*>(storage) + cache_line_bytes;
  const auto stride = static_cast<ptrdiff_t>(pixels.get_row_bytes());
  for (int y = 0; y < pixels.region.height; ++y) std::memcpy(data + y * stride, pixels.at(0, y), stride);
  const auto* cached_view =
      new (storage) ImageView{data, stride, pixels.channel_count, pixels.region, pixels.sample_type};
  get_entry(key).store(cached_view);
  return cached_view;
}

}  // namespace headrace
