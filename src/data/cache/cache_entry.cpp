#include "data/cache/cache_entry.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <array>
#include <thread>
#include <vector>

#include "core/hash.hpp"
#include "core/interrupt_scope.hpp"

namespace headrace {

namespace fs = std::filesystem;

fs::path hold_cache_entry(std::string_view kind, std::span<const fs::path> files, const CacheHold& hold) {
  Hasher hasher;
  for (const fs::path& file : files) hasher.add(as_bytes(fs::canonical(file).native()));
  fs::path entry = get_entry_path(kind, fs::canonical(files.front()), hasher.value());
  hold.add_entry(entry);
  return entry;
}

uint64_t hash_file_version(const fs::path& path) {
  const InputFile file(path.c_str());
  // The last bytes, which in a gzip file are a checksum, distinguish file versions when the timestamp
  // resolution is too coarse.
  std::array<uint8_t, 8> trailer{};
  if (pread(file.descriptor(), trailer.data(), trailer.size(),
            static_cast<off_t>(file.size() - trailer.size())) < 0)
    trailer = {};
  return Hasher()
      .add(file.size())
      .add(fs::last_write_time(path).time_since_epoch().count())
      .add(trailer)
      .value();
}

CacheEntryLock::CacheEntryLock(fs::path directory, void (*on_wait)()) : directory_(std::move(directory)) {
  fs::create_directory(directory_);
  descriptor_ = open((directory_ / "lock").c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600);
  try {
    while (flock(descriptor_, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
      if (on_wait != nullptr) on_wait();
      InterruptScope::poll();
      std::this_thread::sleep_for(InterruptScope::poll_interval);
    }
  } catch (...) {
    close(descriptor_);
    throw;
  }
}

CacheEntryLock::~CacheEntryLock() {
  // A process that was forked meanwhile shares the lock.
  flock(descriptor_, LOCK_UN);
  close(descriptor_);
}

void CacheEntryLock::clear_entry() const {
  for (const fs::path& path : std::vector<fs::path>(fs::directory_iterator(directory_), {})) {
    if (path.filename() != "lock") fs::remove_all(path);
  }
}

}  // namespace headrace
