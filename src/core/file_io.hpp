#pragma once

#include <cstdint>
#include <filesystem>
#include <span>
#include <string>
#include <string_view>

namespace headrace {

using ByteSpan = std::span<const uint8_t>;

inline ByteSpan as_bytes(std::string_view text) {
  return {reinterpret_cast<const uint8_t*>(text.data()), text.size()};
}
inline std::string_view as_text(ByteSpan bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

/// A regular file that is open for reading. Failures throw InputError with the path and the cause.
class InputFile {
 public:
  /// `path` must outlive this object.
  explicit InputFile(const char* path);
  InputFile(const InputFile&) = delete;
  InputFile& operator=(const InputFile&) = delete;
  ~InputFile();

  size_t size() const { return size_; }
  int descriptor() const { return descriptor_; }
  /// Reads all `size()` bytes into `destination`.
  void read_all(void* destination) const;

 private:
  const char* path_;
  int descriptor_;
  size_t size_ = 0;
};

/// Returns the entire contents of the file at `path`. Throws InputError.
std::string read_file(const std::filesystem::path& path);

/// A read-only memory mapping of an entire file. The constructor throws InputError.
class MappedFile {
 public:
  explicit MappedFile(const std::filesystem::path& path);
  MappedFile(const MappedFile&) = delete;
  MappedFile& operator=(const MappedFile&) = delete;
  ~MappedFile();

  ByteSpan bytes() const { return bytes_; }

 private:
  ByteSpan bytes_;
};

/// Writes a file atomically. The bytes go to a hidden `.NAME.partial` in the same directory, which `commit`
/// syncs and renames. Until then, an existing file at `path` is unchanged. Throws Error.
class AtomicFile {
 public:
  explicit AtomicFile(std::filesystem::path path);
  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;
  ~AtomicFile();

  void write(ByteSpan bytes);
  void write(std::string_view text) { write(as_bytes(text)); }
  uint64_t size() const { return size_; }
  void commit();

 private:
  [[noreturn]] void fail_write() const;

  std::filesystem::path path_;
  std::string partial_name_;
  /// Pins the parent directory, so that a new directory at the same path is never written to.
  int directory_descriptor_;
  int descriptor_ = -1;
  uint64_t size_ = 0;
  bool is_committed_ = false;
};

/// Removes the partial file of every live `AtomicFile`, before the process exits. Async-signal-safe.
void remove_partial_files();

/// Writes `text` to `path` atomically. Throws Error.
void write_file(const std::filesystem::path& path, std::string_view text);

}  // namespace headrace
