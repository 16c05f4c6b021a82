#include "image/cuda/runtime/nvjpeg.hpp"

#include <nvjpeg.h>

#include "image/cuda/runtime/shared_library.hpp"

namespace headrace::cuda {
namespace {

// nvJPEG's buffers grow in increments of this size. Each growth synchronizes the device.
constexpr size_t buffer_padding_bytes = size_t{16} << 20;

void check_nvjpeg(nvjpegStatus_t status) {
  if (status != NVJPEG_STATUS_SUCCESS) fail("nvJPEG failed with status {}", static_cast<int>(status));
}

struct NvjpegApi {
  SharedLibrary library{fmt::format("libnvjpeg.so.{}", NVJPEG_VER_MAJOR), "nvJPEG"};

#define HEADRACE_FUNCTION(name) decltype(::name)* name = library.find_symbol<decltype(::name)>(#name)
  HEADRACE_FUNCTION(nvjpegCreateEx);
  HEADRACE_FUNCTION(nvjpegDestroy);
  HEADRACE_FUNCTION(nvjpegGetHardwareDecoderInfo);
  HEADRACE_FUNCTION(nvjpegSetDeviceMemoryPadding);
  HEADRACE_FUNCTION(nvjpegSetPinnedMemoryPadding);
  HEADRACE_FUNCTION(nvjpegJpegStreamCreate);
  HEADRACE_FUNCTION(nvjpegJpegStreamDestroy);
  HEADRACE_FUNCTION(nvjpegJpegStreamParseHeader);
  HEADRACE_FUNCTION(nvjpegJpegStateCreate);
  HEADRACE_FUNCTION(nvjpegJpegStateDestroy);
  HEADRACE_FUNCTION(nvjpegDecodeBatchedSupported);
  HEADRACE_FUNCTION(nvjpegDecodeBatchedPreAllocate);
  HEADRACE_FUNCTION(nvjpegDecodeBatchedInitialize);
  HEADRACE_FUNCTION(nvjpegDecodeBatched);
#undef HEADRACE_FUNCTION
};

class LoadedNvjpeg : public Nvjpeg, NvjpegApi {
 public:
  LoadedNvjpeg() {
    // libjpeg also interpolates the chroma.
    const unsigned flags = NVJPEG_FLAGS_UPSAMPLING_WITH_INTERPOLATION;
    if (nvjpegCreateEx(NVJPEG_BACKEND_HARDWARE, nullptr, nullptr, flags, &handle_) == NVJPEG_STATUS_SUCCESS) {
      unsigned cores_per_engine = 0;
      check_nvjpeg(nvjpegGetHardwareDecoderInfo(handle_, &engine_count_, &cores_per_engine));
      // Each core decodes a separate file.
      engine_count_ *= cores_per_engine;
    } else {
      check_nvjpeg(nvjpegCreateEx(NVJPEG_BACKEND_GPU_HYBRID, nullptr, nullptr, flags, &handle_));
    }
    check_nvjpeg(nvjpegSetDeviceMemoryPadding(buffer_padding_bytes, handle_));
    check_nvjpeg(nvjpegSetPinnedMemoryPadding(buffer_padding_bytes, handle_));
  }
  LoadedNvjpeg(const LoadedNvjpeg&) = delete;
  LoadedNvjpeg& operator=(const LoadedNvjpeg&) = delete;
  ~LoadedNvjpeg() override { nvjpegDestroy(handle_); }

  int get_engine_count() const override { return static_cast<int>(engine_count_); }

  bool can_decode(ByteSpan jpeg) const override {
    nvjpegJpegStream_t header = nullptr;
    check_nvjpeg(nvjpegJpegStreamCreate(handle_, &header));
    int is_unsupported = 1;
    if (nvjpegJpegStreamParseHeader(handle_, jpeg.data(), jpeg.size(), header) == NVJPEG_STATUS_SUCCESS)
      nvjpegDecodeBatchedSupported(handle_, header, &is_unsupported);
    nvjpegJpegStreamDestroy(header);
    return is_unsupported == 0;
  }

  DecodeFunction create_decoder(cudaStream_t stream) const override {
    nvjpegJpegState_t raw_state = nullptr;
    check_nvjpeg(nvjpegJpegStateCreate(handle_, &raw_state));
    const std::shared_ptr<nvjpegJpegState> state(raw_state, nvjpegJpegStateDestroy);
    // Regardless of the sizes passed, this call makes the engines retain their buffers between batches.
    if (engine_count_ > 0)
      check_nvjpeg(
          nvjpegDecodeBatchedPreAllocate(handle_, raw_state, 1, 1, 1, NVJPEG_CSS_444, NVJPEG_OUTPUT_RGBI));

    return [this, state, stream](std::span<const JpegTask> tasks) {
      std::vector<const uint8_t*> files;
      std::vector<size_t> lengths;
      std::vector<nvjpegImage_t> images;
      for (const JpegTask& task : tasks) {
        files.push_back(task.file.data());
        lengths.push_back(task.file.size());
        images.push_back({{task.pixels}, {task.stride}});
      }
      // Initialization is required after a failure, and whenever the batch size changes.
      nvjpegStatus_t status = nvjpegDecodeBatchedInitialize(
          handle_, state.get(), static_cast<int>(tasks.size()), 1, NVJPEG_OUTPUT_RGBI);
      if (status == NVJPEG_STATUS_SUCCESS)
        status =
            nvjpegDecodeBatched(handle_, state.get(), files.data(), lengths.data(), images.data(), stream);
      return status == NVJPEG_STATUS_SUCCESS;
    };
  }

 private:
  nvjpegHandle_t handle_ = nullptr;
  unsigned engine_count_ = 0;
};

}  // namespace

std::unique_ptr<Nvjpeg> open_nvjpeg() { return std::make_unique<LoadedNvjpeg>(); }

}  // namespace headrace::cuda
