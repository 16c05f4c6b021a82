#pragma once

#include "data/sources/source.hpp"

namespace headrace::tables {

struct ByteRange {
  uint64_t offset = 0;
  uint64_t size = 0;
};

/// Parses an array of `ByteRange`, and checks that each is inside `file`. Throws InputError with
/// `error_message`.
std::vector<ByteRange> parse_byte_ranges(ByteSpan bytes, const MappedFile& file,
                                         const std::string& error_message);

/// The base class of the unlabeled images of a container file, which are named by their one-based numbers.
class NumberedImageSource : public Source {
 public:
  explicit NumberedImageSource(std::string name_prefix) : name_prefix_(std::move(name_prefix)) {}

  TargetFields get_target_fields() const override { return {}; }
  const std::vector<std::string>& get_class_names() const override { return class_names_; }
  int64_t get_label(int64_t /*index*/) const override { return 0; }
  std::string get_sample_name(int64_t index) const override {
    return name_prefix_ + std::to_string(index + 1);
  }

 private:
  std::string name_prefix_;
  std::vector<std::string> class_names_;
};

/// Creates the source of the encoded images in `ranges` of `file`.
SourcePtr make_byte_range_source(std::shared_ptr<const MappedFile> file, std::vector<ByteRange> ranges,
                                 std::string name_prefix);

}  // namespace headrace::tables
