// Decodes TIFF. The channels are the samples of all full-resolution pages that have the size of the first.

#include "image/codecs/codec.hpp"

#include <charconv>

#include "core/error.hpp"
#include "image/codecs/tiff/file.hpp"

namespace headrace {
namespace {

using tiff::fail_tiff;
using tiff::Page;

constexpr int max_page_count = 1024;

// Converts a gray sample from MinIsWhite to MinIsBlack.
template <class T>
T invert_sample(T value, SampleFormat format) {
  if (format.kind == SampleFormat::Kind::unsigned_integer)
    return static_cast<T>(~uint64_t{0} >> (64 - format.bit_depth)) - value;
  return (format.kind == SampleFormat::Kind::signed_integer ? -1 : 1) - value;
}

class TiffCodec : public Codec {
 public:
  FileHeader open(const StoredImage& image) override {
    file_.open(image.file);
    is_raw_ = image.is_raw;
    pages_.assign(1, find_first_page());
    file_.read_storage(pages_.front());
    const int color_channel_count = pages_.front().layout.photometric <= PHOTOMETRIC_MINISBLACK ? 1 : 3;
    const bool is_first_page_only = image.channel_limit == first_page_color_limit;
    const int channel_limit = is_first_page_only ? color_channel_count : image.channel_limit;
    int page_count = 1;
    if (!is_first_page_only && !merge_row_pages(image.file)) page_count = read_band_pages(channel_limit);

    const Page& page = pages_.front();
    // tifffile and GDAL mark a fourth band as alpha by default, so a deeper sample is more likely to be data.
    has_alpha_ =
        page_count == 1 && page.extra_sample_type != EXTRASAMPLE_UNSPECIFIED &&
        get_page_channel_count() <= 4 &&
        (page.layout.format.get_decoded_type() == SampleType::uint8 || (is_raw_ && image.channel_limit == 0));
    channel_count_ = page_count * get_page_channel_count();
    if (channel_limit > 0 && !has_alpha_ && !uses_palette())
      channel_count_ = std::min(channel_count_, channel_limit);
    return {.size = page.layout.size,
            .channel_count = channel_count_,
            .orientation = page.orientation,
            .sample_type = uses_palette() ? SampleType::uint8 : page.layout.format.get_decoded_type(),
            .has_alpha = has_alpha_,
            .palette = is_raw_ ? page.palette : ByteSpan()};
  }

  ImageView decode(Rect region, int /*reduction*/, Buffer& buffer) override {
    const tiff::PixelLayout& layout = pages_.front().layout;
    const int stored_channel_count =
        uses_palette() ? layout.get_channel_count() * std::ssize(pages_) : channel_count_;
    planes_.resize((stored_channel_count - 1) / layout.plane_channel_count + 1);
    plane_buffers_.resize(std::max(plane_buffers_.size(), planes_.size()));
    for (int i = 0; i < std::ssize(planes_); ++i)
      planes_[i] =
          file_.read_plane(pages_[i / layout.plane_count], i % layout.plane_count, region, plane_buffers_[i]);
    const ImageView samples = concatenate_channels(planes_, stored_channel_count, region, buffer);
    if (is_raw_) return samples;
    if (uses_palette())
      return samples.sample_type == SampleType::uint8 ? look_up_colors<uint8_t>(samples)
                                                      : look_up_colors<uint16_t>(samples);
    if (layout.photometric != PHOTOMETRIC_MINISWHITE && layout.format.bit_depth >= 8 && !is_premultiplied())
      return samples;
    return samples.sample_type == SampleType::uint8    ? convert_intensities<uint8_t>(samples)
           : samples.sample_type == SampleType::uint16 ? convert_intensities<uint16_t>(samples)
                                                       : convert_intensities<float>(samples);
  }

 private:
  bool uses_palette() const { return !is_raw_ && !pages_.front().palette.empty(); }
  bool is_premultiplied() const {
    return has_alpha_ && pages_.front().extra_sample_type == EXTRASAMPLE_ASSOCALPHA;
  }
  int get_page_channel_count() const {
    return pages_.front().layout.get_channel_count() + (uses_palette() ? 2 : 0);
  }

  bool select_next_page() {
    if (!file_.select_next_page()) return false;
    if (++page_index_ == max_page_count)
      fail_input(
          "this TIFF is over the limit of {} pages; set `channels` to N to read only its first N channels",
          max_page_count);
    return true;
  }

  // Returns the first full-resolution page. A file that was extracted from a pyramid may have none.
  Page find_first_page() {
    page_index_ = 0;
    Page first_page = file_.describe_page();
    while (first_page.is_auxiliary && select_next_page()) {
      if (Page page = file_.describe_page(); !page.is_auxiliary) return page;
    }
    return first_page;
  }

  // Appends the other pages that are bands, until `channel_limit` is reached, and returns the number of
  // bands.
  int read_band_pages(int channel_limit) {
    int page_count = 1;
    while ((channel_limit == 0 || page_count * get_page_channel_count() < channel_limit) &&
           select_next_page()) {
      Page page = file_.describe_page();
      if (page.is_auxiliary || page.layout.size != pages_.front().layout.size) continue;
      if (page.layout != pages_.front().layout) {
        fail_input(
            "page {} of this TIFF differs from the first in sample type or channel layout; save all pages "
            "alike, "
            "or set `channels` to {} to read only the preceding pages",
            page_index_ + 1, page_count * get_page_channel_count());
      }
      // Decoder rejects a file with more channels, and needs only their number.
      if (page_count++ * get_page_channel_count() >= max_channel_count) continue;
      file_.read_storage(page);
      pages_.push_back(std::move(page));
    }
    return page_count;
  }

  // By default, tifffile stores an [H, W, C] array as H pages of W rows and C columns, unless C is 3 or 4.
  // Returns whether this is such a file, and if so, converts the first page to the entire image.
  bool merge_row_pages(ByteSpan file) {
    Page& page = pages_.front();
    const auto [channel_count, width] = page.layout.size;
    if (channel_count > max_channel_count || page.layout.get_channel_count() != 1) return false;
    const std::string_view prefix = R"({"shape": [)";
    const std::string_view description = file_.get_description();
    if (!description.starts_with(prefix)) return false;
    int height = 0;
    const char* end = std::from_chars(description.begin() + prefix.size(), description.end(), height).ptr;
    if (height <= max_channel_count ||
        !std::string_view(end, description.end()).starts_with(fmt::format(", {}, {}]", width, channel_count)))
      return false;

    const ByteSpan first_row = page.chunks.front();
    bool is_contiguous = page.read_method == Page::ReadMethod::direct &&
                         page.chunk_size == page.layout.size && page.layout.format.bit_depth % 8 == 0 &&
                         select_next_page();
    if (is_contiguous) {
      Page second_page = file_.describe_page();
      file_.read_storage(second_page);
      is_contiguous = second_page.chunks.front().data() == std::to_address(first_row.end());
    }
    if (!is_contiguous)
      fail_tiff(
          R"(each page is one row of an [H, W, C] array; pass planarconfig="contig" to tifffile.imwrite)");
    if (first_row.size() * height > file.size() - (first_row.data() - file.data()))
      fail_input("this TIFF is truncated: a part of its image data is missing");
    page.chunk_size = page.layout.size = {width, height};
    page.layout.plane_channel_count = channel_count;
    page.layout.photometric = PHOTOMETRIC_MINISBLACK;
    page.palette.clear();
    page.chunks = {{first_row.data(), first_row.size() * height}};
    return true;
  }

  template <class Index>
  ImageView look_up_colors(const ImageView& samples) {
    const Rect region = samples.region;
    const MutableImageView output(region, channel_count_, SampleType::uint8, color_buffer_);
    const int extra_sample_count = pages_.front().layout.get_channel_count() - 1;
    for (int y = region.y; y < region.get_bottom(); ++y) {
      const auto* in = reinterpret_cast<const Index*>(samples.at(region.x, y));
      uint8_t* out = output.get_mutable_pixel(region.x, y);
      for (int x = 0; x < region.width; ++x) {
        for (const Page& page : pages_) {
          std::memcpy(out, &page.palette[3 * *in++], 3);
          out += 3;
          for (int i = 0; i < extra_sample_count; ++i) *out++ = *in++;
        }
      }
    }
    return output;
  }

  // Inverts MinIsWhite, scales samples of under 8 bits to 0-255, and divides premultiplied colors by alpha.
  template <class T>
  ImageView convert_intensities(const ImageView& samples) {
    const Rect region = samples.region;
    const tiff::PixelLayout& layout = pages_.front().layout;
    const SampleFormat format = layout.format;
    const MutableImageView output(region, channel_count_, samples.sample_type, color_buffer_);
    for (int c = 0; c < channel_count_; ++c) {
      const bool is_alpha = has_alpha_ && c == channel_count_ - 1;
      const bool is_inverted = layout.photometric == PHOTOMETRIC_MINISWHITE && !is_alpha;
      const bool is_divided = is_premultiplied() && !is_alpha && format.bit_depth == 8;
      const ptrdiff_t step = channel_count_;
      std::array<uint8_t, 256> table{};
      const int max_value = (1 << std::min(format.bit_depth, 8)) - 1;
      for (int value = 0; value <= max_value; ++value)
        table[value] = (is_inverted ? max_value - value : value) * 255 / max_value;
      for (int y = region.y; y < region.get_bottom(); ++y) {
        const auto* in = reinterpret_cast<const T*>(samples.at(region.x, y));
        T* out = output.get_mutable_pixel<T>(region.x, y);
        for (ptrdiff_t i = 0; i < region.width * step; i += step) {
          if constexpr (sizeof(T) == 1) {
            const int alpha = is_divided ? in[i + step - 1] : 0;
            out[i + c] = table[alpha != 0 ? std::min(255 * in[i + c] / alpha, 255) : in[i + c]];
          } else {
            out[i + c] = invert_sample(in[i + c], format);
          }
        }
      }
    }
    return output;
  }

  tiff::TiffFile file_;
  int page_index_ = 0;  // The page that `file_` has selected, during `open`.
  std::vector<Page> pages_;
  bool is_raw_ = false;
  bool has_alpha_ = false;
  int channel_count_ = 1;
  std::vector<ImageView> planes_;
  std::vector<Buffer> plane_buffers_;
  Buffer color_buffer_;
};

}  // namespace

std::unique_ptr<Codec> make_tiff_codec() { return std::make_unique<TiffCodec>(); }

}  // namespace headrace
