#pragma once

#include <filesystem>
#include <span>

#include "data/cache/eviction.hpp"

namespace headrace {

/// Holds and returns the entry for the data of `kind` that is derived from `files`, which must exist. It does
/// not depend on their contents. Throws Error if the cache cannot be written.
std::filesystem::path hold_cache_entry(std::string_view kind, std::span<const std::filesystem::path> files,
                                       const CacheHold& hold);

/// Returns a hash that changes when the file at `path` is replaced or modified. Throws InputError.
uint64_t hash_file_version(const std::filesystem::path& path);

/// The exclusive right to write a cache entry, held until it is destroyed or the process exits. The
/// constructor creates the directory, and waits for other threads and processes, while it calls `on_wait`.
class CacheEntryLock {
 public:
  explicit CacheEntryLock(std::filesystem::path directory, void (*on_wait)() = nullptr);
  CacheEntryLock(const CacheEntryLock&) = delete;
  CacheEntryLock& operator=(const CacheEntryLock&) = delete;
  ~CacheEntryLock();

  /// Removes the outdated and incomplete contents of the entry.
  void clear_entry() const;

 private:
  std::filesystem::path directory_;
  int descriptor_;
};

}  // namespace headrace
