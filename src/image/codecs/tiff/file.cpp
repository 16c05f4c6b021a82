#include "image/codecs/tiff/file.hpp"

#include <climits>

#include "core/error.hpp"
#include "image/codecs/tiff/predictor.hpp"

namespace headrace::tiff {
namespace {

using ReadMethod = Page::ReadMethod;
using MessageBuffer = std::array<char, 1024>;

constexpr int64_t max_chunk_bytes = int64_t{1} << 31;
// A tile may be larger than a small image, but must not make it as expensive to decode as a very large one.
constexpr int64_t tile_byte_allowance = int64_t{1} << 27;

int record_error(TIFF* /*tiff*/, void* message_buffer, const char* /*module*/, const char* format,
                 va_list args) {
  auto& message = *static_cast<MessageBuffer*>(message_buffer);
  if (message.front() == '\0') std::vsnprintf(message.data(), message.size(), format, args);
  return 1;
}

// The fax and JPEG codecs report corruption only as a warning, and continue.
int record_corruption_warning(TIFF* tiff, void* message_buffer, const char* module, const char* format,
                              va_list args) {
  const std::string_view name = module != nullptr ? module : "";
  return name == "JPEGLib" || name.starts_with("Fax")
             ? record_error(tiff, message_buffer, module, format, args)
             : 1;
}

int64_t divide_rounding_up(int64_t dividend, int64_t divisor) { return (dividend + divisor - 1) / divisor; }

// Replaces the strips of each plane with a single chunk if they are adjacent in the file.
void merge_adjacent_strips(Page& page) {
  const size_t strips_per_plane = page.chunks.size() / page.layout.plane_count;
  std::vector<ByteSpan> planes;
  for (size_t i = 0; i < page.chunks.size(); ++i) {
    const ByteSpan strip = page.chunks[i];
    if (i % strips_per_plane == 0) {
      planes.push_back(strip);
    } else if (strip.data() == std::to_address(planes.back().end())) {
      planes.back() = {planes.back().data(), planes.back().size() + strip.size()};
    } else {
      return;
    }
  }
  page.chunks = std::move(planes);
  page.chunk_size = page.layout.size;
}

}  // namespace

void fail_tiff(std::string_view reason) { fail_input("this TIFF cannot be decoded: {}", reason); }

void TiffFile::check_success(bool has_succeeded) const {
  if (!has_succeeded) fail_tiff(message_.front() != '\0' ? message_.data() : "it is corrupt");
}

template <class T>
T TiffFile::get_field(uint32_t tag) const {
  T value{};
  TIFFGetFieldDefaulted(tiff_.get(), tag, &value);
  return value;
}

int TiffFile::get_dimension(uint32_t tag) const {
  return static_cast<int>(std::min<uint32_t>(get_field<uint32_t>(tag), INT_MAX));
}

// Presents `file` to libtiff as a memory-mapped file.
void TiffFile::open(ByteSpan file) {
  tiff_.reset();
  file_ = file;
  position_ = 0;
  message_.front() = '\0';
  const std::unique_ptr<TIFFOpenOptions, decltype(&TIFFOpenOptionsFree)> options(TIFFOpenOptionsAlloc(),
                                                                                 TIFFOpenOptionsFree);
  if (!options) throw std::bad_alloc();
  TIFFOpenOptionsSetErrorHandlerExtR(options.get(), record_error, &message_);
  TIFFOpenOptionsSetWarningHandlerExtR(options.get(), record_corruption_warning, &message_);
  TIFFOpenOptionsSetMaxSingleMemAlloc(options.get(), max_chunk_bytes);
  const auto read_callback = [](thandle_t handle, void* destination, tmsize_t size_bytes) -> tmsize_t {
    auto& self = *static_cast<TiffFile*>(handle);
    const ByteSpan remaining_bytes = self.file_.subspan(std::min<toff_t>(self.position_, self.file_.size()));
    const size_t read_bytes = std::min<size_t>(size_bytes, remaining_bytes.size());
    std::copy_n(remaining_bytes.data(), read_bytes, static_cast<uint8_t*>(destination));
    self.position_ += read_bytes;
    return static_cast<tmsize_t>(read_bytes);
  };
  const auto seek_callback = [](thandle_t handle, toff_t offset, int whence) -> toff_t {
    auto& self = *static_cast<TiffFile*>(handle);
    return self.position_ = offset + (whence == SEEK_SET   ? 0
                                      : whence == SEEK_CUR ? self.position_
                                                           : self.file_.size());
  };
  const auto map_callback = [](thandle_t handle, void** start, toff_t* size_bytes) {
    const ByteSpan contents = static_cast<TiffFile*>(handle)->file_;
    *start = const_cast<uint8_t*>(contents.data());
    *size_bytes = contents.size();
    return 1;
  };
  // The mode "c" stops libtiff from splitting a single uncompressed strip.
  tiff_.reset(TIFFClientOpenExt(
      "the file", "rc", this, read_callback, [](thandle_t, void*, tmsize_t) -> tmsize_t { return 0; },
      seek_callback, [](thandle_t) { return 0; },
      [](thandle_t handle) -> toff_t { return static_cast<TiffFile*>(handle)->file_.size(); }, map_callback,
      [](thandle_t, void*, toff_t) {}, options.get()));
  check_success(tiff_ != nullptr);
}

bool TiffFile::select_next_page() {
  if (TIFFLastDirectory(tiff_.get()) != 0) return false;
  if (TIFFReadDirectory(tiff_.get()) == 0)
    fail_input("this TIFF is truncated, or the header of a page is corrupt");
  return true;
}

void TiffFile::select_page(const Page& page) {
  if (TIFFCurrentDirOffset(tiff_.get()) != page.directory_offset)
    check_success(TIFFSetSubDirectory(tiff_.get(), page.directory_offset) != 0);
  message_.front() = '\0';
}

std::string_view TiffFile::get_description() const {
  const char* description = get_field<const char*>(TIFFTAG_IMAGEDESCRIPTION);
  return description != nullptr ? description : "";
}

Page TiffFile::describe_page() {
  Page page{.directory_offset = TIFFCurrentDirOffset(tiff_.get()),
            .is_auxiliary =
                (get_field<uint32_t>(TIFFTAG_SUBFILETYPE) & (FILETYPE_REDUCEDIMAGE | FILETYPE_MASK)) != 0,
            .orientation = get_field<uint16_t>(TIFFTAG_ORIENTATION)};
  PixelLayout& layout = page.layout;
  layout.size = {get_dimension(TIFFTAG_IMAGEWIDTH), get_dimension(TIFFTAG_IMAGELENGTH)};
  const int sample_count = get_field<uint16_t>(TIFFTAG_SAMPLESPERPIXEL);
  const bool is_planar = get_field<uint16_t>(TIFFTAG_PLANARCONFIG) == PLANARCONFIG_SEPARATE;
  const int compression = get_field<uint16_t>(TIFFTAG_COMPRESSION);
  uint16_t photometric = PHOTOMETRIC_MINISBLACK;
  TIFFGetField(tiff_.get(), TIFFTAG_PHOTOMETRIC, &photometric);
  // libjpeg converts these samples to RGB.
  if (photometric == PHOTOMETRIC_YCBCR && compression == COMPRESSION_JPEG && !is_planar)
    photometric = PHOTOMETRIC_RGB;
  if (photometric > PHOTOMETRIC_PALETTE || compression == COMPRESSION_OJPEG) {
    page.read_method = ReadMethod::rgba;
    layout.photometric = PHOTOMETRIC_RGB;
    layout.plane_channel_count = photometric <= PHOTOMETRIC_MINISBLACK ? 1 : 3;
    return page;
  }
  if (compression == COMPRESSION_NONE && get_field<uint16_t>(TIFFTAG_FILLORDER) == FILLORDER_MSB2LSB)
    page.read_method = ReadMethod::direct;
  layout.photometric = photometric;
  (is_planar ? layout.plane_count : layout.plane_channel_count) = sample_count;
  const int sample_format = get_field<uint16_t>(TIFFTAG_SAMPLEFORMAT);
  layout.format = {sample_format == SAMPLEFORMAT_INT      ? SampleFormat::Kind::signed_integer
                   : sample_format == SAMPLEFORMAT_IEEEFP ? SampleFormat::Kind::floating_point
                                                          : SampleFormat::Kind::unsigned_integer,
                   get_field<uint16_t>(TIFFTAG_BITSPERSAMPLE), TIFFIsBigEndian(tiff_.get()) != 0};
  uint16_t extra_sample_count = 0;
  const uint16_t* extra_sample_types = nullptr;
  TIFFGetFieldDefaulted(tiff_.get(), TIFFTAG_EXTRASAMPLES, &extra_sample_count, &extra_sample_types);
  if (extra_sample_count == 1 && sample_count > 1) page.extra_sample_type = extra_sample_types[0];
  return page;
}

void TiffFile::read_storage(Page& page) {
  select_page(page);
  const PixelLayout& layout = page.layout;
  if (get_field<uint16_t>(TIFFTAG_SAMPLEFORMAT) > SAMPLEFORMAT_VOID)
    fail_tiff("its samples are complex numbers; save their magnitude, or their parts as two bands");
  if (!layout.format.is_supported())
    fail_tiff(fmt::format("its {}-bit sample type is not supported; save it with 16 or 32 bits",
                          layout.format.bit_depth));
  if (get_dimension(TIFFTAG_IMAGEDEPTH) > 1)
    fail_tiff("it is a volume with ImageDepth over 1; save the slices as pages");
  if (page.read_method == ReadMethod::rgba) {
    if (get_field<uint16_t>(TIFFTAG_SAMPLEFORMAT) == SAMPLEFORMAT_INT &&
        get_field<uint16_t>(TIFFTAG_PHOTOMETRIC) < PHOTOMETRIC_LOGL)
      fail_tiff("its color samples are signed; save it as RGB");
    check_success(TIFFRGBAImageOK(tiff_.get(), message_.data()) != 0);
  }
  check_success(!Rect::from_size(layout.size).empty());
  page.chunk_size =
      is_tiled() ? Size{get_dimension(TIFFTAG_TILEWIDTH), get_dimension(TIFFTAG_TILELENGTH)}
                 : Size{layout.size.width, std::min(get_dimension(TIFFTAG_ROWSPERSTRIP), layout.size.height)};
  check_success(!Rect::from_size(page.chunk_size).empty());
  if (page.get_chunk_stride() > max_chunk_bytes / page.chunk_size.height)
    fail_tiff(fmt::format("the size of a strip or tile is over the limit of {} bytes", max_chunk_bytes));
  if (page.get_chunk_stride() * page.chunk_size.height > tile_byte_allowance &&
      page.chunk_size.get_area() / 4 > layout.size.get_area())
    fail_tiff("its tiles are far larger than the image");
  // Decoder checks only the selected channels, but all channels of a plane are converted.
  const int pixel_bytes = layout.plane_channel_count * get_sample_bytes(layout.format.get_decoded_type());
  if (layout.size.get_area() <= max_image_pixel_count)
    check_decoded_bytes(layout.size.get_area() * pixel_bytes);
  const int compression = get_field<uint16_t>(TIFFTAG_COMPRESSION);
  page.has_16_bit_differences =
      (compression == COMPRESSION_ADOBE_DEFLATE || compression == COMPRESSION_LZW) &&
      layout.format.bit_depth == 16 && get_field<uint16_t>(TIFFTAG_PREDICTOR) == PREDICTOR_HORIZONTAL;
  read_chunk_locations(page);
  if (page.read_method == ReadMethod::direct && !is_tiled()) merge_adjacent_strips(page);
  if (layout.photometric == PHOTOMETRIC_PALETTE) read_palette(page);
}

void TiffFile::read_chunk_locations(Page& page) const {
  const uint32_t chunk_count = is_tiled() ? TIFFNumberOfTiles(tiff_.get()) : TIFFNumberOfStrips(tiff_.get());
  check_success(chunk_count > 0);
  const int64_t row_count = divide_rounding_up(page.layout.size.height, page.chunk_size.height);
  for (uint32_t i = 0; i < chunk_count; ++i) {
    const uint64_t offset = TIFFGetStrileOffset(tiff_.get(), i);
    const uint64_t stored_bytes = TIFFGetStrileByteCount(tiff_.get(), i);
    const int64_t remaining_height = page.layout.size.height - i % row_count * page.chunk_size.height;
    const uint64_t required_bytes =
        page.read_method != ReadMethod::direct
            ? stored_bytes
            : page.get_chunk_stride() * (is_tiled()
                                             ? page.chunk_size.height
                                             : std::min<int64_t>(page.chunk_size.height, remaining_height));
    if (stored_bytes == 0 || stored_bytes < required_bytes || required_bytes > file_.size() ||
        offset > file_.size() - required_bytes)
      fail_input("this TIFF is truncated: a part of its image data is missing");
    page.chunks.push_back(file_.subspan(offset, required_bytes));
  }
}

void TiffFile::read_palette(Page& page) const {
  const SampleFormat format = page.layout.format;
  std::array<const uint16_t*, 3> tables{};
  if (format.get_decoded_type() == SampleType::float32 ||
      (format.bit_depth != 8 && page.layout.get_channel_count() > 1) ||
      TIFFGetField(tiff_.get(), TIFFTAG_COLORMAP, tables.data(), &tables[1], &tables[2]) == 0)
    fail_tiff("its palette does not match its samples");
  const int color_count = 1 << format.bit_depth;
  // Some writers store 8-bit values in the 16-bit entries.
  const bool has_16_bit_entries = std::ranges::any_of(
      tables, [&](const uint16_t* table) { return *std::max_element(table, table + color_count) > 255; });
  for (int i = 0; i < color_count; ++i) {
    for (const uint16_t* table : tables) page.palette.push_back(table[i] >> (has_16_bit_entries ? 8 : 0));
  }
}

ImageView TiffFile::read_plane(const Page& page, int plane_index, Rect region, Buffer& buffer) {
  const auto [chunk_width, chunk_height] = page.chunk_size;
  const int64_t column_count = divide_rounding_up(page.layout.size.width, chunk_width);
  const int64_t row_count = divide_rounding_up(page.layout.size.height, chunk_height);
  const auto read_chunk_at = [&](int row, int column, Buffer& chunk_buffer) {
    const Rect chunk_rect{column * page.chunk_size.width, row * page.chunk_size.height, page.chunk_size.width,
                          page.chunk_size.height};
    return read_chunk(page, (plane_index * row_count + row) * column_count + column, chunk_rect,
                      std::min(chunk_rect.height, region.get_bottom() - chunk_rect.y), chunk_buffer);
  };
  const int first_row = region.y / chunk_height;
  const int last_row = (region.get_bottom() - 1) / chunk_height;
  const int first_column = region.x / chunk_width;
  const int last_column = (region.get_right() - 1) / chunk_width;
  const bool can_alias_chunk = page.read_method == ReadMethod::direct || page.layout.format.is_native();
  if (first_row == last_row && first_column == last_column && can_alias_chunk)
    return decode_samples(read_chunk_at(first_row, first_column, buffer), region, buffer);

  const MutableImageView output(region, page.layout.plane_channel_count,
                                page.layout.format.get_decoded_type(), buffer);
  for (int row = first_row; row <= last_row; ++row) {
    for (int column = first_column; column <= last_column; ++column)
      convert_samples(read_chunk_at(row, column, chunk_buffer_), output);
  }
  return output;
}

// Returns at least the first `row_count` rows of a chunk.
StoredSamples TiffFile::read_chunk(const Page& page, int64_t chunk_index, Rect chunk_rect, int row_count,
                                   Buffer& buffer) {
  StoredSamples samples{nullptr, page.get_chunk_stride(), page.layout.plane_channel_count, chunk_rect,
                        page.layout.format};
  if (page.read_method == ReadMethod::direct) {
    samples.data = page.chunks[chunk_index].data();
    return samples;
  }
  select_page(page);
  if (!is_tiled()) chunk_rect.height = std::min(chunk_rect.height, page.layout.size.height - chunk_rect.y);
  if (page.read_method == ReadMethod::rgba) {
    uint8_t* data = buffer.reserve(4 * chunk_rect.size().get_area());
    read_chunk_as_rgba(chunk_rect, data);
    for (int64_t i = 0; i < chunk_rect.size().get_area(); ++i)
      std::memmove(data + i * samples.channel_count, data + 4 * i, samples.channel_count);
    samples.data = data;
  } else {
    const int compression = get_field<uint16_t>(TIFFTAG_COMPRESSION);
    if (compression == COMPRESSION_JPEG) TIFFSetField(tiff_.get(), TIFFTAG_JPEGCOLORMODE, JPEGCOLORMODE_RGB);
    if (page.has_16_bit_differences) TIFFSetField(tiff_.get(), TIFFTAG_PREDICTOR, PREDICTOR_NONE);
    // The other decompressors either cannot stop early, or are much faster on an entire chunk.
    const tmsize_t size_bytes =
        samples.stride * (compression == COMPRESSION_LZW ? row_count : chunk_rect.height);
    uint8_t* data = buffer.reserve(size_bytes);
    // libtiff may leave samples unwritten, without an error, if a stream's size differs from the chunk's.
    std::fill_n(data, size_bytes, 0);
    check_success((is_tiled() ? TIFFReadEncodedTile : TIFFReadEncodedStrip)(tiff_.get(), chunk_index, data,
                                                                            size_bytes) == size_bytes);
    for (int y = 0; page.has_16_bit_differences && y < row_count; ++y)
      undo_horizontal_differencing(
          {reinterpret_cast<uint16_t*>(data + y * samples.stride), samples.stride / sizeof(uint16_t)},
          samples.channel_count);
    samples.data = data;
    samples.format.is_big_endian = false;
  }
  check_success(message_.front() == '\0');
  return samples;
}

// A tile is read with its padding, because libtiff's RGBA interface computes wrong strides for a clipped
// tile.
void TiffFile::read_chunk_as_rgba(Rect chunk_rect, uint8_t* output) {
  TIFFRGBAImage image;
  check_success(TIFFRGBAImageBegin(&image, tiff_.get(), 1, message_.data()) != 0);
  image.req_orientation = image.orientation;
  image.col_offset = chunk_rect.x;
  image.row_offset = chunk_rect.y;
  const int status =
      TIFFRGBAImageGet(&image, reinterpret_cast<uint32_t*>(output), chunk_rect.width, chunk_rect.height);
  TIFFRGBAImageEnd(&image);
  check_success(status != 0);
}

}  // namespace headrace::tiff
