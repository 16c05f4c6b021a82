#include "core/file_io.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <climits>
#include <system_error>

#include "core/error.hpp"
#include "core/mapping_faults.hpp"

namespace headrace {
namespace {

std::string get_errno_message() { return std::generic_category().message(errno); }

[[noreturn]] void fail_read(const char* path, std::string_view cause) {
  fail_input("{} cannot be read ({}); check the path", path, cause);
}

// Resource exhaustion is not caused by the file, so it must not be reported as a corrupt sample.
[[noreturn]] void fail_read_with_errno(const char* path) {
  const bool is_resource_error = errno == EMFILE || errno == ENFILE || errno == ENOMEM;
  const std::string cause = get_errno_message();
  if (is_resource_error) fail("{} cannot be read ({}); raise that resource limit (ulimit)", path, cause);
  fail_read(path, cause);
}

}  // namespace

// Without O_NONBLOCK, opening a named pipe would wait for a writer.
InputFile::InputFile(const char* path)
    : path_(path), descriptor_(open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK)) {
  if (descriptor_ < 0) fail_read_with_errno(path);
  struct stat status{};
  if (fstat(descriptor_, &status) != 0 || !S_ISREG(status.st_mode)) {
    close(descriptor_);
    fail_read(path, "it is not a regular file");
  }
  size_ = status.st_size;
}

InputFile::~InputFile() { close(descriptor_); }

void InputFile::read_all(void* destination) const {
  for (size_t offset = 0; offset < size_;) {
    const ssize_t read_bytes =
        pread(descriptor_, static_cast<char*>(destination) + offset, size_ - offset, offset);
    if (read_bytes < 0 && errno == EINTR) continue;
    if (read_bytes < 0) fail_read_with_errno(path_);
    if (read_bytes == 0) fail_read(path_, "it was truncated while being read");
    offset += read_bytes;
  }
}

std::string read_file(const std::filesystem::path& path) {
  const InputFile file(path.c_str());
  std::string text(file.size(), '\0');
  file.read_all(text.data());
  return text;
}

MappedFile::MappedFile(const std::filesystem::path& path) {
  const InputFile file(path.c_str());
  if (file.size() == 0) return;
  const void* address = mmap(nullptr, file.size(), PROT_READ, MAP_SHARED, file.descriptor(), 0);
  if (address == MAP_FAILED) fail_read_with_errno(path.c_str());
  bytes_ = {static_cast<const uint8_t*>(address), file.size()};
  register_mapping(bytes_, path.native());
}

MappedFile::~MappedFile() {
  if (bytes_.empty()) return;
  unregister_mapping(bytes_);
  munmap(const_cast<uint8_t*>(bytes_.data()), bytes_.size());
}

namespace {

// A signal handler reads this table, so it has a fixed size and no lock.
struct PartialFileSlot {
  std::atomic<const AtomicFile*> owner = nullptr;
  std::atomic<int> directory_descriptor = -1;  // Written last, which publishes the slot.
  std::array<char, NAME_MAX + 1> name{};
};
std::array<PartialFileSlot, 64> partial_files;

void register_partial_file(const AtomicFile* owner, int directory_descriptor, const std::string& name) {
  for (PartialFileSlot& slot : partial_files) {
    const AtomicFile* expected = nullptr;
    if (!slot.owner.compare_exchange_strong(expected, owner)) continue;
    slot.name[name.copy(slot.name.data(), NAME_MAX)] = '\0';
    slot.directory_descriptor = directory_descriptor;
    return;
  }
}

void unregister_partial_file(const AtomicFile* owner) {
  for (PartialFileSlot& slot : partial_files) {
    if (slot.owner != owner) continue;
    slot.directory_descriptor = -1;
    slot.owner = nullptr;
  }
}

/// Returns whether the entry `name` of a directory is the file that `descriptor` refers to.
bool is_same_file(int descriptor, int directory_descriptor, const std::string& name) {
  struct stat descriptor_status{};
  struct stat entry_status{};
  return fstat(descriptor, &descriptor_status) == 0 &&
         fstatat(directory_descriptor, name.c_str(), &entry_status, 0) == 0 &&
         descriptor_status.st_ino == entry_status.st_ino;
}

}  // namespace

void remove_partial_files() {
  for (const PartialFileSlot& slot : partial_files) {
    if (const int directory_descriptor = slot.directory_descriptor; directory_descriptor >= 0)
      unlinkat(directory_descriptor, slot.name.data(), 0);
  }
}

AtomicFile::AtomicFile(std::filesystem::path path)
    : path_(std::move(path)),
      partial_name_("." + path_.filename().string() + ".partial"),
      directory_descriptor_(open((path_.parent_path() / ".").c_str(), O_PATH | O_DIRECTORY | O_CLOEXEC)) {
  if (directory_descriptor_ < 0) fail_write();
  try {
    // This precedes the file's creation, so that a signal cannot arrive between the two and leave it behind.
    register_partial_file(this, directory_descriptor_, partial_name_);
    descriptor_ = openat(directory_descriptor_, partial_name_.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0666);
    if (descriptor_ < 0) fail_write();
    // The fixed name lets a later writer replace the partial file of a killed one. The lock excludes
    // concurrent writers, one of which may have committed this inode between the open and the lock.
    if ((flock(descriptor_, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) ||
        !is_same_file(descriptor_, directory_descriptor_, partial_name_))
      fail("{} cannot be written (another process is writing it)", path_.string());
    if (ftruncate(descriptor_, 0) != 0) fail_write();
  } catch (...) {
    unregister_partial_file(this);
    close(descriptor_);
    close(directory_descriptor_);
    throw;
  }
}

AtomicFile::~AtomicFile() {
  if (!is_committed_) unlinkat(directory_descriptor_, partial_name_.c_str(), 0);
  unregister_partial_file(this);
  close(descriptor_);
  close(directory_descriptor_);
}

void AtomicFile::fail_write() const {
  const std::string cause = get_errno_message();
  fail("{} cannot be written ({}); check the directory and its free space", path_.string(), cause);
}

void AtomicFile::write(ByteSpan bytes) {
  size_ += bytes.size();
  while (!bytes.empty()) {
    const ssize_t written_bytes = ::write(descriptor_, bytes.data(), bytes.size());
    if (written_bytes < 0 && errno == EINTR) continue;
    if (written_bytes < 0) fail_write();
    bytes = bytes.subspan(written_bytes);
  }
}

void AtomicFile::commit() {
  if (fsync(descriptor_) != 0 || renameat(directory_descriptor_, partial_name_.c_str(), directory_descriptor_,
                                          path_.filename().c_str()) != 0) {
    fail_write();
  }
  is_committed_ = true;
  unregister_partial_file(this);
  // The rename is durable only after the parent directory is synced.
  const int sync_descriptor = openat(directory_descriptor_, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (sync_descriptor < 0) return;
  fsync(sync_descriptor);
  close(sync_descriptor);
}

void write_file(const std::filesystem::path& path, std::string_view text) {
  AtomicFile file(path);
  file.write(text);
  file.commit();
}

}  // namespace headrace
