// Decodes WebP with libwebp. Only the first frame of an animation is read.

#include <webp/decode.h>
#include <webp/demux.h>

#include "core/error.hpp"
#include "image/codecs/codec.hpp"

namespace headrace {
namespace {

[[noreturn]] void fail_webp() { fail_input("this WebP cannot be decoded: its image data is corrupt"); }

class WebpCodec : public Codec {
 public:
  FileHeader open(const StoredImage& image) override {
    const WebPData file{image.file.data(), image.file.size()};
    const std::unique_ptr<WebPDemuxer, decltype(&WebPDemuxDelete)> demuxer(WebPDemux(&file), WebPDemuxDelete);
    WebPIterator frame;
    if (!demuxer || WebPDemuxGetFrame(demuxer.get(), 1, &frame) == 0)
      fail_input("this WebP is truncated, or its header is corrupt");
    frame_ = {frame.fragment.bytes, frame.fragment.size};
    frame_rect_ = {frame.x_offset, frame.y_offset, frame.width, frame.height};
    FileHeader header{{static_cast<int>(WebPDemuxGetI(demuxer.get(), WEBP_FF_CANVAS_WIDTH)),
                       static_cast<int>(WebPDemuxGetI(demuxer.get(), WEBP_FF_CANVAS_HEIGHT))}};
    canvas_size_ = header.size;
    header.has_alpha = frame.has_alpha != 0;
    channel_count_ = header.channel_count = header.has_alpha ? 4 : 3;
    if (WebPChunkIterator exif; WebPDemuxGetChunk(demuxer.get(), "EXIF", 1, &exif) != 0) {
      header.exif = {exif.chunk.bytes, exif.chunk.size};
      // Some encoders retain the "Exif" prefix of a JPEG's APP1 segment.
      if (as_text(header.exif).starts_with({"Exif\0\0", 6})) header.exif = header.exif.subspan(6);
    }
    return header;
  }

  ImageView decode(Rect region, int /*reduction*/, Buffer& buffer) override {
    // Decoder may need the entire alpha channel, and encoders omit one that is opaque.
    if (channel_count_ == 4) region = Rect::from_size(canvas_size_);
    // Fancy upsampling treats a crop's edge as the image's edge, and a crop must start at even coordinates.
    constexpr int margin = 2;
    const int left = (region.x - margin) & ~1;
    const int top = (region.y - margin) & ~1;
    const Rect area =
        intersect_rects({left, top, region.get_right() + margin - left, region.get_bottom() + margin - top},
                        Rect::from_size(canvas_size_));
    const ptrdiff_t stride = ptrdiff_t{channel_count_} * area.width;
    uint8_t* data = buffer.reserve(stride * area.height);
    const ImageView pixels{data, stride, channel_count_, area};
    // An animation's frame may cover only a part of the canvas.
    const Rect frame_area = intersect_rects(area, frame_rect_);
    if (frame_area != area) std::fill_n(data, stride * area.height, 0);
    if (frame_area.empty()) return pixels;

    WebPDecoderConfig config;
    if (WebPInitDecoderConfig(&config) == 0) fail("libwebp is not the version that headrace was built with");
    config.options.use_cropping = 1;
    config.options.crop_left = frame_area.x - frame_rect_.x;
    config.options.crop_top = frame_area.y - frame_rect_.y;
    config.options.crop_width = frame_area.width;
    config.options.crop_height = frame_area.height;
    config.output.colorspace = channel_count_ == 4 ? MODE_RGBA : MODE_RGB;
    config.output.is_external_memory = 1;
    const ptrdiff_t output_offset = pixels.at(frame_area.x, frame_area.y) - data;
    config.output.u.RGBA = {data + output_offset, static_cast<int>(stride),
                            static_cast<size_t>(stride * area.height - output_offset)};
    if (WebPDecode(frame_.data(), frame_.size(), &config) != VP8_STATUS_OK) fail_webp();
    return pixels;
  }

 private:
  ByteSpan frame_;
  Rect frame_rect_;
  Size canvas_size_;
  int channel_count_ = 3;
};

}  // namespace

std::unique_ptr<Codec> make_webp_codec() { return std::make_unique<WebpCodec>(); }

}  // namespace headrace
