// Decodes JPEG with libjpeg-turbo. For sequential Huffman files, ScanReader replaces its entropy decoder, and
// RegionDecoder the remaining steps too if the subsampling is common.
//
// The hook, `entropy->decode_mcu`, is the only private member of the library that this file uses. The library
// that is loaded at run time may differ from the headers, so `is_scan_reader_compatible` tests the hook
// first.

#include <cstring>

#include "image/codecs/codec.hpp"
#include "image/codecs/jpeg/region_decoder.hpp"
#include "image/codecs/libjpeg.hpp"

namespace headrace::jpeg {
namespace {

using namespace std::string_view_literals;

// Bit offsets in a scan are 32-bit integers.
constexpr size_t max_file_bytes = 500'000'000;
// Each scan of a progressive file traverses the entire image, and real files have about ten scans.
constexpr int max_scan_count = 500;
constexpr const char* corrupt_scan_reason = "its image data is corrupt";

HuffmanSpec to_huffman_spec(const JHUFF_TBL& table) {
  HuffmanSpec spec;
  std::copy_n(table.bits + 1, spec.counts.size(), spec.counts.begin());
  std::copy_n(table.huffval, spec.symbols.size(), spec.symbols.begin());
  return spec;
}

// CMYK JPEGs store inverted values, following Adobe's convention.
void convert_cmyk_to_rgb(uint8_t* pixels, int pixel_count) {
  for (int x = 0; x < pixel_count; ++x) {
    const int inverted_black = pixels[4 * x + 3];
    for (int c = 0; c < 3; ++c)
      pixels[3 * x + c] = static_cast<uint8_t>((pixels[4 * x + c] * inverted_black + 127) / 255);
  }
}

class JpegCodec : public Codec {
 public:
  explicit JpegCodec(bool use_scan_reader) : use_scan_reader_(use_scan_reader) {
    progress_.progress_monitor = [](j_common_ptr info) {
      auto* self = static_cast<JpegCodec*>(info->client_data);
      if (self->info_.input_scan_number > max_scan_count)
        self->error_manager_.raise_error("it has over 500 scans");
    };
  }
  ~JpegCodec() override { jpeg_destroy_decompress(&info_); }

  FileHeader open(const StoredImage& image) override {
    image_ = image;
    if (image.file.size() > max_file_bytes)
      fail_input("this JPEG is over the limit of {} bytes", max_file_bytes);
    read_header();
    // Some cameras append data, so the end marker need not be last. It cannot occur inside a scan.
    const std::string_view scan_data = as_text(get_scan_data());
    if (!scan_data.ends_with("\xff\xd9") && scan_data.find("\xff\xd9") == std::string_view::npos) {
      fail_input("this JPEG is truncated: it has no end marker");
    }
    FileHeader header{{static_cast<int>(info_.image_width), static_cast<int>(info_.image_height)},
                      info_.num_components == 1 ? 1 : 3};
    header.supports_reduction = true;
    header.is_indexable = is_sequential_;
    for (auto* marker = info_.marker_list; marker != nullptr && header.exif.empty(); marker = marker->next) {
      const ByteSpan data(marker->data, marker->data_length);
      if (as_text(data).starts_with("Exif\0\0"sv)) header.exif = data.subspan(6);
    }
    return header;
  }

  ImageView decode(Rect region, int reduction, Buffer& buffer) override {
    start_decompression(reduction);
    if (is_sequential_ && reduction == 1 && has_plain_components() &&
        RegionDecoder::supports_geometry(get_scan_geometry()))
      return decode_without_libjpeg(region, buffer);
    // Fancy upsampling treats a crop's edge as the image's edge, so the crop must extend beyond the region.
    const int margin = info_.max_h_samp_factor > 1 ? 2 * info_.max_h_samp_factor : 0;
    JDIMENSION left = std::max(region.x - margin, 0);
    JDIMENSION width = std::min<JDIMENSION>(region.get_right() + margin, info_.output_width) - left;
    // libjpeg-turbo crops incorrectly at reduced scale with the rare 4x2 subsampling.
    if (reduction > 1 && info_.max_h_samp_factor * info_.max_v_samp_factor > 4) {
      left = 0;
      width = info_.output_width;
    }
    error_manager_.run_guarded([&] { jpeg_crop_scanline(&info_, &left, &width); });
    if (is_sequential_) {
      install_scan_reader();
      const int mcu_width = DCTSIZE / reduction * (info_.num_components == 1 ? 1 : info_.max_h_samp_factor);
      first_mcu_column_ = left / mcu_width;
      last_mcu_column_ = (left + width - 1) / mcu_width;
    }

    const ptrdiff_t stride = (static_cast<ptrdiff_t>(width) * info_.output_components + 63) / 64 * 64;
    // libjpeg-turbo writes aligned rows with non-temporal stores, which would cause cache misses in the
    // resampler.
    constexpr int misalignment = 8;
    uint8_t* data = buffer.reserve(stride * region.height + misalignment) + misalignment;
    auto* rows = row_pointers_.reserve<JSAMPROW>(region.height);
    for (int y = 0; y < region.height; ++y) rows[y] = data + y * stride;
    error_manager_.run_guarded([&] {
      if (region.y > 0) jpeg_skip_scanlines(&info_, region.y);
      for (int y = 0; y < region.height;)
        y += static_cast<int>(jpeg_read_scanlines(&info_, rows + y, region.height - y));
    });
    finish_scan();
    if (info_.output_components == 4) {
      for (int y = 0; y < region.height; ++y) convert_cmyk_to_rgb(rows[y], static_cast<int>(width));
    }
    return {data,
            stride,
            std::min(info_.output_components, 3),
            {static_cast<int>(left), region.y, static_cast<int>(width), region.height}};
  }

  std::vector<uint8_t> build_index() override {
    std::vector<uint8_t> index;
    if (!is_sequential_) return index;
    start_decompression(1);
    install_scan_reader();
    if (!scan_reader_.build_index(index)) fail_corrupt_scan();
    check_extraneous_bytes();
    return index;
  }

  std::optional<BaselineScan> read_baseline_scan() override {
    if (!is_sequential_ || !has_plain_components() || !has_shared_chroma_tables()) return {};
    try {
      start_decompression(1);
    } catch (const InputError&) {
      return {};
    }
    if (!scan_reader_.open(get_scan_layout(), get_scan_data(), image_.index)) return {};
    BaselineScan scan{.geometry = get_scan_geometry(),
                      .data = scan_reader_.get_data(),
                      .segment_end_bits = scan_reader_.get_segment_end_bits()};
    constexpr auto natural_order = make_natural_order<64>();
    for (int component_index = 0; component_index < info_.num_components; ++component_index) {
      const jpeg_component_info& component = info_.comp_info[component_index];
      std::ranges::transform(natural_order, scan.tables.quantizers[component_index].begin(),
                             [&](int position) { return component.quant_table->quantval[position]; });
      if (component_index == 2) break;
      scan.tables.codes[2 * component_index] =
          CanonicalCode::from_spec(to_huffman_spec(*info_.dc_huff_tbl_ptrs[component.dc_tbl_no]));
      scan.tables.codes[2 * component_index + 1] =
          CanonicalCode::from_spec(to_huffman_spec(*info_.ac_huff_tbl_ptrs[component.ac_tbl_no]));
    }
    return scan;
  }

  std::vector<uint8_t> transcode_for_indexing() override {
    // A scan can have at most ten blocks per MCU.
    int block_count = 0;
    for (int c = 0; c < info_.num_components; ++c)
      block_count += info_.comp_info[c].h_samp_factor * info_.comp_info[c].v_samp_factor;
    if (is_sequential_ || block_count > C_MAX_BLOCKS_IN_MCU) return {};
    if (!std::exchange(is_header_current_, false)) read_header();
    std::vector<uint8_t> file = transcode_to_sequential(info_, error_manager_);
    check_extraneous_bytes();
    return file;
  }

 private:
  ImageView decode_without_libjpeg(Rect region, Buffer& buffer) {
    install_scan_reader();
    std::array<const uint16_t*, 3> quantizers{};
    for (int index = 0; index < info_.num_components; ++index)
      quantizers[index] = info_.comp_info[index].quant_table->quantval;
    const auto pixels =
        region_decoder_.decode_region(scan_reader_, get_scan_geometry(), quantizers, region, buffer);
    if (!pixels) fail_corrupt_scan();
    finish_scan();
    return *pixels;
  }

  void finish_scan() {
    if (is_sequential_ && !scan_reader_.finish_scan(static_cast<int>(info_.MCUs_per_row)))
      fail_corrupt_scan();
    check_extraneous_bytes();
  }

  // JPEG has no checksum, but corrupt data usually decodes to too few or too many pixels.
  void check_extraneous_bytes() const {
    if (const int64_t extraneous_bytes =
            is_sequential_ ? scan_reader_.extraneous_bytes() : error_manager_.extraneous_bytes;
        extraneous_bytes > max_extraneous_bytes)
      fail_input("this JPEG is probably corrupt: its image data has {} extraneous bytes", extraneous_bytes);
  }

  [[noreturn]] static void fail_corrupt_scan() {
    fail_input("this JPEG cannot be decoded: {}", corrupt_scan_reason);
  }

  ByteSpan get_scan_data() const { return {info_.src->next_input_byte, info_.src->bytes_in_buffer}; }

  // Recreates the decompressor, because a reused one would apply its old tables to a file that has none.
  void read_header() {
    jpeg_destroy_decompress(&info_);
    error_manager_.extraneous_bytes = 0;
    info_.err = &error_manager_;
    info_.client_data = this;
    error_manager_.run_guarded([&] {
      jpeg_create_decompress(&info_);
      jpeg_mem_src(&info_, image_.file.data(), image_.file.size());
      jpeg_save_markers(&info_, JPEG_APP0 + 1, 0xffff);
      jpeg_read_header(&info_, TRUE);
    });
    if (info_.num_components == 2 || info_.num_components > 4) {
      fail_input("this JPEG has {} channels, not 1, 3 or 4", info_.num_components);
    }
    // libjpeg-turbo 3 also accepts 12-bit and lossless headers.
    const bool is_8_bit_dct = info_.data_precision == 8 && (info_.Ss == 0 || info_.Se != 0);
    is_sequential_ = use_scan_reader_ && is_8_bit_dct && jpeg_has_multiple_scans(&info_) == FALSE &&
                     info_.arith_code == FALSE;
    is_header_current_ = true;
  }

  void start_decompression(int reduction) {
    if (!is_header_current_) read_header();
    is_header_current_ = false;
    info_.scale_denom = reduction;
    // Block smoothing affects only incomplete progressive files, and would make their crops differ from a
    // full decode.
    info_.do_block_smoothing = FALSE;
    if (!is_sequential_) info_.progress = &progress_;
    error_manager_.run_guarded([&] { jpeg_start_decompress(&info_); });
  }

  // Returns whether the components fit `ScanGeometry`.
  bool has_plain_components() const {
    if (info_.jpeg_color_space == JCS_GRAYSCALE) return true;
    if (info_.jpeg_color_space != JCS_YCbCr) return false;
    const jpeg_component_info* cb = &info_.comp_info[1];
    const jpeg_component_info* cr = &info_.comp_info[2];
    return info_.cur_comp_info[1] == cb && info_.cur_comp_info[2] == cr &&
           cb->h_samp_factor * cb->v_samp_factor * cr->h_samp_factor * cr->v_samp_factor == 1;
  }

  // Returns whether plain components fit `ScanTables`.
  bool has_shared_chroma_tables() const {
    const jpeg_component_info* components = info_.comp_info;
    return info_.num_components == 1 || (components[1].dc_tbl_no == components[2].dc_tbl_no &&
                                         components[1].ac_tbl_no == components[2].ac_tbl_no);
  }

  ScanGeometry get_scan_geometry() const {
    const ScanLayout layout = get_scan_layout();
    return {.size = {static_cast<int>(info_.image_width), static_cast<int>(info_.image_height)},
            .component_count = info_.num_components,
            .luma_block_grid = {info_.comp_info[0].MCU_width, info_.comp_info[0].MCU_height},
            .mcu_grid = {static_cast<int>(info_.MCUs_per_row), static_cast<int>(info_.MCU_rows_in_scan)},
            .segment_mcu_count = layout.restart_interval != 0 ? layout.restart_interval : layout.mcu_count};
  }

  // Returns the layout without its Huffman tables.
  ScanLayout get_scan_layout() const {
    return {.block_count = info_.blocks_in_MCU,
            .mcu_count = static_cast<int>(info_.MCUs_per_row * info_.MCU_rows_in_scan),
            .restart_interval = static_cast<int>(info_.restart_interval)};
  }

  // At this point libjpeg has validated the Huffman tables, and supplied the standard ones if the file has
  // none.
  void install_scan_reader() {
    ScanLayout layout = get_scan_layout();
    for (int i = 0; i < layout.block_count; ++i) {
      const int component = info_.MCU_membership[i];
      const int dc_table_index = info_.cur_comp_info[component]->dc_tbl_no;
      const int ac_table_index = info_.cur_comp_info[component]->ac_tbl_no;
      dc_tables_[dc_table_index].build_lookup(to_huffman_spec(*info_.dc_huff_tbl_ptrs[dc_table_index]),
                                              false);
      ac_tables_[ac_table_index].build_lookup(to_huffman_spec(*info_.ac_huff_tbl_ptrs[ac_table_index]), true);
      layout.blocks[i] = {component, &dc_tables_[dc_table_index], &ac_tables_[ac_table_index]};
    }
    if (!scan_reader_.open(layout, get_scan_data(), image_.index)) fail_corrupt_scan();
    mcu_index_ = 0;
    mcu_column_ = 0;
    info_.entropy->decode_mcu = [](j_decompress_ptr info, JBLOCKROW* blocks) -> boolean {
      static_cast<JpegCodec*>(info->client_data)->decode_mcu(blocks);
      return TRUE;
    };
  }

  // libjpeg requests every MCU in order, and passes null `blocks` for the rows that it skips.
  void decode_mcu(JBLOCKROW* blocks) {
    const bool is_needed =
        blocks != nullptr && mcu_column_ >= first_mcu_column_ && mcu_column_ <= last_mcu_column_;
    if (is_needed && !scan_reader_.read_mcus(mcu_index_, 1, {reinterpret_cast<int16_t* const*>(blocks)}))
      error_manager_.raise_error(corrupt_scan_reason);
    ++mcu_index_;
    if (++mcu_column_ == info_.MCUs_per_row) mcu_column_ = 0;
  }

  jpeg_decompress_struct info_{};
  JpegErrorManager error_manager_;
  jpeg_progress_mgr progress_{};
  StoredImage image_;
  bool is_header_current_ = false;
  bool use_scan_reader_;
  bool is_sequential_ = false;  // The file has one Huffman scan, which `scan_reader_` decodes.
  Buffer row_pointers_;

  std::array<HuffmanTable, NUM_HUFF_TBLS> dc_tables_;
  std::array<HuffmanTable, NUM_HUFF_TBLS> ac_tables_;
  ScanReader scan_reader_;
  RegionDecoder region_decoder_;
  int mcu_index_ = 0;
  JDIMENSION mcu_column_ = 0;
  JDIMENSION first_mcu_column_ = 0;  // The inclusive range of MCU columns in the crop.
  JDIMENSION last_mcu_column_ = 0;
};

// Returns whether a crop decodes to libjpeg's pixels through RegionDecoder and, at half size, through the
// hook.
bool is_scan_reader_compatible() {
  constexpr Rect image_rect{0, 0, 64, 64};
  constexpr Rect region{17, 9, 14, 20};
  constexpr ptrdiff_t stride = ptrdiff_t{3} * image_rect.width;
  std::vector<uint8_t> pattern(stride * image_rect.height);
  for (size_t index = 0; index < pattern.size(); ++index) pattern[index] = static_cast<uint8_t>(index * 37);
  const std::vector<uint8_t> file = encode_image({pattern.data(), stride, 3, image_rect});

  const auto decode_region = [&](bool use_scan_reader) {
    const auto codec = std::make_unique<JpegCodec>(use_scan_reader);
    Buffer buffer;
    codec->open({.file = file});
    std::vector<uint8_t> bytes;
    for (const int reduction : {1, 2}) {
      const ImageView pixels = codec->decode(region, reduction, buffer);
      for (int y = region.y; y < region.get_bottom(); ++y)
        bytes.insert(bytes.end(), pixels.at(region.x, y), pixels.at(region.get_right(), y));
    }
    return bytes;
  };
  try {
    return decode_region(true) == decode_region(false);
  } catch (const InputError&) {
    return false;
  }
}

}  // namespace
}  // namespace headrace::jpeg

std::unique_ptr<headrace::Codec> headrace::make_jpeg_codec() {
  static const bool use_scan_reader = jpeg::is_scan_reader_compatible();
  return std::make_unique<jpeg::JpegCodec>(use_scan_reader);
}
