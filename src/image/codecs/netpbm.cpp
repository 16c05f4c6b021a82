// Decodes binary PGM and PPM, which torchvision's ImageFolder also accepts. 16-bit samples keep their
// values, and 8-bit samples are scaled so that the maximum value in the header is 255.

#include <cctype>
#include <charconv>

#include "core/error.hpp"
#include "image/codecs/codec.hpp"
#include "image/codecs/samples.hpp"

namespace headrace {
namespace {

// Parses a positive integer and removes it from `remaining_text`, with the preceding whitespace and comments
// and one following whitespace character.
int consume_integer(std::string_view& remaining_text) {
  while (!remaining_text.empty() &&
         (remaining_text.front() == '#' || std::isspace(static_cast<uint8_t>(remaining_text.front())) != 0))
    remaining_text.remove_prefix(remaining_text.front() == '#'
                                     ? std::min(remaining_text.find_first_of("\r\n"), remaining_text.size())
                                     : 1);
  int value = 0;
  const auto [end, error] = std::from_chars(remaining_text.begin(), remaining_text.end(), value);
  if (error != std::errc() || end == remaining_text.end() || value < 1)
    fail_input("this PGM or PPM cannot be decoded: its header is corrupt");
  remaining_text = {end + 1, remaining_text.end()};
  return value;
}

class NetpbmCodec : public Codec {
 public:
  FileHeader open(const StoredImage& image) override {
    std::string_view remaining_text = as_text(image.file).substr(2);
    channel_count_ = image.file[1] == '5' ? 1 : 3;
    size_.width = consume_integer(remaining_text);
    size_.height = consume_integer(remaining_text);
    max_value_ = consume_integer(remaining_text);
    if (max_value_ > 65535)
      fail_input("this PGM or PPM has values up to {}, which is over 16 bits", max_value_);
    data_ = as_bytes(remaining_text);
    format_ = {.bit_depth = max_value_ > 255 ? 16 : 8, .is_big_endian = true};
    is_scaled_ = max_value_ < 255 && !image.is_raw;
    if (std::ssize(data_) / format_.get_row_bytes(channel_count_) < size_.get_area())
      fail_input("this PGM or PPM is truncated");
    return {.size = size_, .channel_count = channel_count_, .sample_type = format_.get_decoded_type()};
  }

  ImageView decode(Rect region, int /*reduction*/, Buffer& buffer) override {
    const StoredSamples samples{data_.data(), format_.get_row_bytes(int64_t{size_.width} * channel_count_),
                                channel_count_, Rect::from_size(size_), format_};
    if (!is_scaled_) return decode_samples(samples, region, buffer);
    const MutableImageView output(region, channel_count_, SampleType::uint8, buffer);
    convert_samples(samples, output);
    for (uint8_t& value :
         std::span(output.get_mutable_pixel(region.x, region.y), output.stride * region.height))
      value = (std::min<int>(value, max_value_) * 255 + max_value_ / 2) / max_value_;
    return output;
  }

 private:
  ByteSpan data_;
  Size size_;
  int channel_count_ = 3;
  int max_value_ = 255;
  SampleFormat format_;
  bool is_scaled_ = false;
};

}  // namespace

std::unique_ptr<Codec> make_netpbm_codec() { return std::make_unique<NetpbmCodec>(); }

}  // namespace headrace
