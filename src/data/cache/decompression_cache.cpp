#include "data/cache/decompression_cache.hpp"

#define ZLIB_CONST
#include <unistd.h>
#include <zlib.h>

#include <cstdlib>
#include <cstring>
#include <optional>
#include <vector>

#include "core/error.hpp"
#include "data/cache/cache_entry.hpp"

namespace headrace {
namespace {

namespace fs = std::filesystem;

constexpr size_t block_bytes = size_t{1} << 20;

// Decompresses concatenated gzip and zlib streams.
class Inflater {
 public:
  Inflater() {
    constexpr int auto_detect_window_bits = MAX_WBITS + 32;
    if (inflateInit2(&stream_, auto_detect_window_bits) != Z_OK) throw std::bad_alloc();
  }
  Inflater(const Inflater&) = delete;
  Inflater& operator=(const Inflater&) = delete;
  ~Inflater() { inflateEnd(&stream_); }

  // Consumes bytes from `input`, and returns the filled prefix of `output`.
  ByteSpan inflate_chunk(ByteSpan& input, std::span<uint8_t> output) {
    if (has_ended()) {
      // Block-oriented writers pad with zeros.
      while (!input.empty() && input.front() == 0) input = input.subspan(1);
      if (input.empty()) return {};
      inflateReset(&stream_);
    }
    stream_.next_in = input.data();
    stream_.avail_in = std::min(input.size(), block_bytes);
    stream_.next_out = output.data();
    stream_.avail_out = output.size();
    status_ = inflate(&stream_, Z_NO_FLUSH);
    input = input.subspan(stream_.next_in - input.data());
    return output.first(output.size() - stream_.avail_out);
  }

  bool has_ended() const { return status_ == Z_STREAM_END; }
  bool is_corrupt() const { return status_ != Z_OK && status_ != Z_BUF_ERROR && !has_ended(); }

 private:
  z_stream stream_{};
  int status_ = Z_OK;
};

// Returns false if the compressed file is truncated.
bool write_decompressed_copy(const fs::path& path, const InputFile& file, AtomicFile& output_file) {
  Inflater inflater;
  std::vector<uint8_t> compressed_data(block_bytes);
  std::vector<uint8_t> decompressed_data(block_bytes);
  for (;;) {
    const ssize_t read_bytes = read(file.descriptor(), compressed_data.data(), compressed_data.size());
    if (read_bytes < 0 && errno == EINTR) continue;
    if (read_bytes < 0) fail_input("{} cannot be read ({})", path.string(), std::strerror(errno));
    if (read_bytes == 0) return inflater.has_ended();
    for (ByteSpan input(compressed_data.data(), read_bytes), output = decompressed_data;
         !input.empty() || output.size() == decompressed_data.size();) {
      output = inflater.inflate_chunk(input, decompressed_data);
      if (inflater.is_corrupt())
        fail_input("{} is corrupt within its first {} bytes of content; download it again", path.string(),
                   output_file.size() + output.size());
      output_file.write(output);
    }
  }
}

// The name records the size, so a truncated copy no longer matches its name.
std::string get_copy_name(uint64_t version, uint64_t size_bytes, bool is_complete) {
  return fmt::format("{:016x}-{}{}", version, size_bytes, is_complete ? "" : ".part");
}

std::optional<DecompressedFile> find_cached_copy(const fs::path& directory, uint64_t version) {
  std::error_code error;
  for (const fs::directory_entry& entry : fs::directory_iterator(directory, error)) {
    for (const bool is_complete : {true, false}) {
      if (entry.path().filename() == get_copy_name(version, entry.file_size(error), is_complete))
        return DecompressedFile{entry.path(), is_complete};
    }
  }
  return {};
}

}  // namespace

bool has_compression_header(ByteSpan prefix) {
  if (prefix.size() < 2) return false;
  const int header = prefix[0] << 8 | prefix[1];
  return header == 0x1f8b || ((prefix[0] & 0x8f) == Z_DEFLATED && header % 31 == 0);
}

std::string decompress_prefix(ByteSpan compressed_data, size_t max_bytes) {
  std::vector<uint8_t> prefix(max_bytes);
  return std::string(as_text(Inflater().inflate_chunk(compressed_data, prefix)));
}

DecompressedFile decompress_to_cache(const fs::path& path, const CacheHold& hold) {
  const InputFile file(path.c_str());
  const uint64_t version = hash_file_version(path);
  const fs::path directory = hold_cache_entry(cache_kind::decompressed, {&path, 1}, hold);
  if (const auto cached_copy = find_cached_copy(directory, version)) return *cached_copy;

  const CacheEntryLock lock(directory);
  if (const auto cached_copy = find_cached_copy(directory, version)) return *cached_copy;
  lock.clear_entry();
  try {
    AtomicFile output_file(directory / "new");
    const bool is_complete = write_decompressed_copy(path, file, output_file);
    output_file.commit();
    const fs::path copy_path = directory / get_copy_name(version, output_file.size(), is_complete);
    fs::rename(directory / "new", copy_path);
    return {copy_path, is_complete};
  } catch (const Error& error) {
    fail("{} cannot be decompressed: {}, or set HEADRACE_CACHE to another directory", path.string(),
         error.what());
  }
}

}  // namespace headrace
