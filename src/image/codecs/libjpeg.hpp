#pragma once

#include <csetjmp>
#include <cstdio>
#include <vector>

// The headers depend on this order.
extern "C" {
#include <jpeglib.h>

#include <jerror.h>
#include <jpegint.h>
}

#include "core/error.hpp"
#include "image/pixels.hpp"

namespace headrace::jpeg {

/// Converts libjpeg's errors, and the warnings that indicate incorrect pixels, to InputError.
class JpegErrorManager : public jpeg_error_mgr {
 public:
  JpegErrorManager();

  /// Runs `function`, which calls libjpeg. An error exits it with longjmp, so it must not own objects that
  /// have destructors.
  template <class Function>
  void run_guarded(const Function& function) {
    if (setjmp(jump_buffer_) != 0) fail_input("this JPEG cannot be decoded: {}", message_);
    function();
  }

  /// Aborts the current `run_guarded` call, which throws InputError with `reason`.
  [[noreturn]] void raise_error(const char* reason);

  /// The number of bytes that libjpeg has skipped after the data of a scan.
  int64_t extraneous_bytes = 0;

 private:
  std::jmp_buf jump_buffer_{};
  char message_[JMSG_LENGTH_MAX]{};
};

/// Losslessly rewrites the coefficients of `decompressor`, whose header has been read, as one sequential scan
/// with its saved markers.
std::vector<uint8_t> transcode_to_sequential(jpeg_decompress_struct& decompressor,
                                             JpegErrorManager& error_manager);

/// Encodes an entire image as a high-quality JPEG without chroma subsampling.
std::vector<uint8_t> encode_image(const ImageView& pixels);

}  // namespace headrace::jpeg
