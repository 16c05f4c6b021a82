#include "data/sources/tables/containers/byte_range_source.hpp"

#include <algorithm>

#include "core/error.hpp"
#include "core/hash.hpp"

namespace headrace::tables {
namespace {

class ByteRangeSource : public NumberedImageSource {
 public:
  ByteRangeSource(std::shared_ptr<const MappedFile> file, std::vector<ByteRange> ranges,
                  std::string name_prefix)
      : NumberedImageSource(std::move(name_prefix)), file_(std::move(file)), ranges_(std::move(ranges)) {}

  int64_t size() const override { return std::ssize(ranges_); }
  StorageHash hash_storage(int64_t index) const override { return {"files", ranges_[index].size}; }

  Sample read_sample(int64_t index, Buffer& /*buffer*/) const override {
    return {.image = {.file = file_->bytes().subspan(ranges_[index].offset, ranges_[index].size)}};
  }

  uint64_t compute_fingerprint() const override {
    Hasher hasher;
    for (const ByteRange& range : ranges_) hasher.add(range.size);
    return hasher.value();
  }

 private:
  std::shared_ptr<const MappedFile> file_;
  std::vector<ByteRange> ranges_;
};

}  // namespace

std::vector<ByteRange> parse_byte_ranges(ByteSpan bytes, const MappedFile& file,
                                         const std::string& error_message) {
  std::vector<ByteRange> ranges(bytes.size() / sizeof(ByteRange));
  std::copy_n(bytes.data(), ranges.size() * sizeof(ByteRange), reinterpret_cast<uint8_t*>(ranges.data()));
  const size_t file_bytes = file.bytes().size();
  if (std::ranges::any_of(ranges, [&](ByteRange range) {
        return range.offset > file_bytes || range.size > file_bytes - range.offset;
      }))
    throw InputError(error_message);
  return ranges;
}

SourcePtr make_byte_range_source(std::shared_ptr<const MappedFile> file, std::vector<ByteRange> ranges,
                                 std::string name_prefix) {
  return std::make_shared<ByteRangeSource>(std::move(file), std::move(ranges), std::move(name_prefix));
}

}  // namespace headrace::tables
