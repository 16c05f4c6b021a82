#include "image/codecs/libjpeg.hpp"

#include <cstdlib>

namespace headrace::jpeg {
namespace {

constexpr int encode_quality = 95;

// Files from real cameras and editors trigger these warnings, but decode correctly.
bool is_benign_warning(int warning) {
  return warning == JWRN_EXTRANEOUS_DATA || warning == JWRN_JFIF_MAJOR || warning == JWRN_ADOBE_XFORM ||
         warning == JWRN_NOT_SEQUENTIAL;
}

// Collects a compressor's output in a vector.
class Compressor : jpeg_destination_mgr {
 public:
  explicit Compressor(JpegErrorManager& error_manager) : jpeg_destination_mgr{} {
    info.err = &error_manager;
    error_manager.run_guarded([&] { jpeg_create_compress(&info); });
    info.dest = this;
    init_destination = [](j_compress_ptr info) { static_cast<Compressor*>(info->dest)->grow_buffer(); };
    empty_output_buffer = [](j_compress_ptr info) {
      return static_cast<Compressor*>(info->dest)->grow_buffer();
    };
    term_destination = [](j_compress_ptr) {};
  }
  Compressor(const Compressor&) = delete;
  Compressor& operator=(const Compressor&) = delete;
  ~Compressor() { jpeg_destroy_compress(&info); }

  std::vector<uint8_t> release_output() {
    bytes_.resize(bytes_.size() - free_in_buffer);
    return std::move(bytes_);
  }

  jpeg_compress_struct info{};

 private:
  boolean grow_buffer() {
    const size_t used_bytes = bytes_.size();
    free_in_buffer = used_bytes + 16384;
    bytes_.resize(used_bytes + free_in_buffer);
    next_output_byte = &bytes_[used_bytes];
    return TRUE;
  }

  std::vector<uint8_t> bytes_;
};

}  // namespace

JpegErrorManager::JpegErrorManager() : jpeg_error_mgr{} {
  jpeg_std_error(this);
  error_exit = [](j_common_ptr info) {
    auto* error_manager = static_cast<JpegErrorManager*>(info->err);
    error_manager->format_message(info, error_manager->message_);
    std::longjmp(error_manager->jump_buffer_, 1);
  };
  emit_message = [](j_common_ptr info, int level) {
    if (level < 0 && !is_benign_warning(info->err->msg_code)) info->err->error_exit(info);
    const bool is_after_scan =
        info->is_decompressor != FALSE && reinterpret_cast<j_decompress_ptr>(info)->input_scan_number > 0;
    if (level < 0 && info->err->msg_code == JWRN_EXTRANEOUS_DATA && is_after_scan)
      static_cast<JpegErrorManager*>(info->err)->extraneous_bytes += info->err->msg_parm.i[0];
  };
}

void JpegErrorManager::raise_error(const char* reason) {
  std::snprintf(message_, sizeof message_, "%s", reason);
  std::longjmp(jump_buffer_, 1);
}

std::vector<uint8_t> transcode_to_sequential(jpeg_decompress_struct& decompressor,
                                             JpegErrorManager& error_manager) {
  Compressor compressor(error_manager);
  error_manager.run_guarded([&] {
    jvirt_barray_ptr* coefficients = jpeg_read_coefficients(&decompressor);
    jpeg_copy_critical_parameters(&decompressor, &compressor.info);
    compressor.info.optimize_coding = TRUE;
    jpeg_write_coefficients(&compressor.info, coefficients);
    for (auto* marker = decompressor.marker_list; marker != nullptr; marker = marker->next) {
      jpeg_write_marker(&compressor.info, marker->marker, marker->data, marker->data_length);
    }
    jpeg_finish_compress(&compressor.info);
  });
  return compressor.release_output();
}

std::vector<uint8_t> encode_image(const ImageView& pixels) {
  JpegErrorManager error_manager;
  Compressor compressor(error_manager);
  error_manager.run_guarded([&] {
    compressor.info.image_width = pixels.region.width;
    compressor.info.image_height = pixels.region.height;
    compressor.info.input_components = pixels.channel_count;
    compressor.info.in_color_space = pixels.channel_count == 1 ? JCS_GRAYSCALE : JCS_RGB;
    jpeg_set_defaults(&compressor.info);
    jpeg_set_quality(&compressor.info, encode_quality, TRUE);
    compressor.info.comp_info[0].h_samp_factor = compressor.info.comp_info[0].v_samp_factor = 1;
    jpeg_start_compress(&compressor.info, TRUE);
    for (int y = 0; y < pixels.region.height; ++y) {
      auto* row = const_cast<uint8_t*>(pixels.data + y * pixels.stride);
      jpeg_write_scanlines(&compressor.info, &row, 1);
    }
    jpeg_finish_compress(&compressor.info);
  });
  return compressor.release_output();
}

}  // namespace headrace::jpeg
