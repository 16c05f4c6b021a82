// This file implements Gpu on the CUDA runtime, which is linked statically and loads the driver on first use.
// It shares each device's primary context with any other runtime in the process, such as PyTorch's.

#include <cuda.h>
#include <unistd.h>

#include <atomic>
#include <mutex>

#include "core/error.hpp"
#include "image/cuda/runtime/launch.hpp"
#include "image/cuda/runtime/nvjpeg.hpp"
#include "image/cuda/runtime/shared_library.hpp"

namespace headrace::cuda {
namespace {

void check_cuda(cudaError_t status) {
  if (status != cudaSuccess) fail("a CUDA operation of the loader failed: {}", cudaGetErrorString(status));
}

class CudaGpu : public Gpu, public std::enable_shared_from_this<CudaGpu> {
 public:
  /// Makes the device current, and lets this thread call CUDA while another thread captures a CUDA graph.
  class DeviceGuard {
   public:
    explicit DeviceGuard(const CudaGpu& gpu) : gpu_(gpu) {
      // Restoring a device index instead of the context would create a context on device 0.
      gpu.get_context_(&previous_context_);
      status = cudaSetDevice(gpu.index_);
      cudaThreadExchangeStreamCaptureMode(&capture_mode_);
    }
    DeviceGuard(const DeviceGuard&) = delete;
    DeviceGuard& operator=(const DeviceGuard&) = delete;
    ~DeviceGuard() {
      cudaThreadExchangeStreamCaptureMode(&capture_mode_);
      gpu_.set_context_(previous_context_);
    }

    cudaError_t status;

   private:
    const CudaGpu& gpu_;
    CUcontext previous_context_ = nullptr;
    cudaStreamCaptureMode capture_mode_ = cudaStreamCaptureModeRelaxed;
  };

  CudaGpu(int index, const SharedLibrary& driver)
      : index_(index),
        get_context_(driver.find_symbol<decltype(cuCtxGetCurrent)>("cuCtxGetCurrent")),
        set_context_(driver.find_symbol<decltype(cuCtxSetCurrent)>("cuCtxSetCurrent")) {
    const DeviceGuard guard(*this);
    if (guard.status != cudaSuccess) fail("{}", cudaGetErrorString(guard.status));
    if (const cudaError_t status = load_kernel(); status != cudaSuccess)
      fail("{} (build with CMAKE_CUDA_ARCHITECTURES for this GPU)", cudaGetErrorString(status));
    check_cuda(cudaStreamCreateWithFlags(&allocation_stream_, cudaStreamNonBlocking));
  }
  CudaGpu(const CudaGpu&) = delete;
  CudaGpu& operator=(const CudaGpu&) = delete;
  ~CudaGpu() override {
    const DeviceGuard guard(*this);
    nvjpeg_.reset();
    cudaStreamDestroy(allocation_stream_);
  }

  // Unlike cudaFree, the stream-ordered calls do not wait for the model's kernels.
  Allocation allocate(size_t size_bytes) override {
    const DeviceGuard guard(*this);
    void* memory = nullptr;
    const cudaError_t status = cudaMallocAsync(&memory, size_bytes, allocation_stream_);
    if (status == cudaErrorMemoryAllocation) {
      fail(
          "GPU {} has {} MB free, and the loader needs {} MB more; lower the batch size or prefetch, or "
          "disable the cache",
          index_, get_free_bytes() >> 20, (size_bytes >> 20) + 1);
    }
    check_cuda(status);
    check_cuda(cudaStreamSynchronize(allocation_stream_));
    return {static_cast<uint8_t*>(memory), [self = shared_from_this()](void* pointer) {
              const DeviceGuard deleter_guard(*self);
              cudaFreeAsync(pointer, self->allocation_stream_);
              cudaStreamSynchronize(self->allocation_stream_);
            }};
  }

  Allocation allocate_pinned(size_t size_bytes) override {
    const DeviceGuard guard(*this);
    void* memory = nullptr;
    check_cuda(cudaMallocHost(&memory, size_bytes));
    return {static_cast<uint8_t*>(memory), [self = shared_from_this()](void* pointer) {
              const DeviceGuard deleter_guard(*self);
              cudaFreeHost(pointer);
            }};
  }

  size_t get_free_bytes() override { return get_memory_info().first; }
  size_t get_total_bytes() override { return get_memory_info().second; }
  std::unique_ptr<Stream> create_stream() override;

  const JpegSupport& get_jpeg_support() override {
    std::call_once(nvjpeg_opened_, [&] {
      const DeviceGuard guard(*this);
      try {
        nvjpeg_ = open_nvjpeg();
        support_.engine_count = nvjpeg_->get_engine_count();
      } catch (const Error& error) {
        support_.unavailable_reason = error.what();
      }
    });
    return support_;
  }

  bool can_decode(ByteSpan jpeg) override {
    const DeviceGuard guard(*this);
    return nvjpeg_->can_decode(jpeg);
  }

  const Nvjpeg& nvjpeg() const { return *nvjpeg_; }

  // Waiting for this event blocks instead of spinning, which frees the core for the decoding threads.
  static cudaError_t create_event(cudaEvent_t& event) {
    return cudaEventCreateWithFlags(&event, cudaEventBlockingSync | cudaEventDisableTiming);
  }

 private:
  std::pair<size_t, size_t> get_memory_info() const {
    const DeviceGuard guard(*this);
    std::pair<size_t, size_t> bytes;
    check_cuda(cudaMemGetInfo(&bytes.first, &bytes.second));
    return bytes;
  }

  int index_;
  decltype(cuCtxGetCurrent)* get_context_;
  decltype(cuCtxSetCurrent)* set_context_;
  cudaStream_t allocation_stream_ = nullptr;
  std::once_flag nvjpeg_opened_;
  std::unique_ptr<Nvjpeg> nvjpeg_;
  JpegSupport support_;
};

class CudaStream : public Stream {
 public:
  explicit CudaStream(std::shared_ptr<CudaGpu> gpu) : gpu_(std::move(gpu)) {
    const CudaGpu::DeviceGuard guard(*gpu_);
    check_cuda(cudaStreamCreateWithFlags(&stream_, cudaStreamNonBlocking));
    check_cuda(CudaGpu::create_event(done_event_));
  }
  CudaStream(const CudaStream&) = delete;
  CudaStream& operator=(const CudaStream&) = delete;
  ~CudaStream() override {
    const CudaGpu::DeviceGuard guard(*gpu_);
    cudaStreamSynchronize(stream_);
    decode_function_ = nullptr;
    cudaEventDestroy(done_event_);
    cudaStreamDestroy(stream_);
  }

  void upload(uint8_t* destination, const uint8_t* pinned_source, size_t size_bytes) override {
    const CudaGpu::DeviceGuard guard(*gpu_);
    check_cuda(cudaMemcpyAsync(destination, pinned_source, size_bytes, cudaMemcpyHostToDevice, stream_));
  }

  bool decode_with_nvjpeg(std::span<const JpegTask> tasks) override {
    const CudaGpu::DeviceGuard guard(*gpu_);
    if (!decode_function_) decode_function_ = gpu_->nvjpeg().create_decoder(stream_);
    return decode_function_(tasks);
  }

  void decode_with_kernels(const JpegBatch& batch) override {
    const CudaGpu::DeviceGuard guard(*gpu_);
    check_cuda(launch_jpeg_batch(batch, stream_));
  }

  void launch_kernel(const KernelBuffers& buffers, const KernelLaunch& launch) override {
    const CudaGpu::DeviceGuard guard(*gpu_);
    check_cuda(launch_pass_kernel(buffers, launch, stream_));
  }

  void synchronize() override {
    const CudaGpu::DeviceGuard guard(*gpu_);
    check_cuda(cudaEventRecord(done_event_, stream_));
    check_cuda(cudaEventSynchronize(done_event_));
  }

 private:
  std::shared_ptr<CudaGpu> gpu_;
  cudaStream_t stream_ = nullptr;
  cudaEvent_t done_event_ = nullptr;
  Nvjpeg::DecodeFunction decode_function_;
};

std::unique_ptr<Stream> CudaGpu::create_stream() { return std::make_unique<CudaStream>(shared_from_this()); }

constexpr const char* fork_message =
    "this process was forked after CUDA had started (start processes with spawn, or fork before the first "
    "use of a GPU)";

void validate_device_index(int index) {
  static std::atomic<pid_t> first_pid = 0;
  pid_t recorded_pid = 0;
  if (!first_pid.compare_exchange_strong(recorded_pid, getpid()) && recorded_pid != getpid())
    fail("{}", fork_message);

  int device_count = 0;
  const cudaError_t status = cudaGetDeviceCount(&device_count);
  if (status == cudaErrorInitializationError)
    fail("{}; most likely {}", cudaGetErrorString(status), fork_message);
  if (status == cudaErrorInsufficientDriver)
    fail("the driver is too old for CUDA {}, which this build uses", CUDART_VERSION / 1000);
  const char* visible_devices = std::getenv("CUDA_VISIBLE_DEVICES");
  const std::string visibility_suffix =
      visible_devices != nullptr ? fmt::format(", with CUDA_VISIBLE_DEVICES={}", visible_devices) : "";
  if (status != cudaSuccess) fail("{}{}", cudaGetErrorString(status), visibility_suffix);
  if (index >= device_count) fail("the valid GPU indices are 0 to {}{}", device_count - 1, visibility_suffix);
}

}  // namespace

std::shared_ptr<Gpu> open_gpu(int index) {
  try {
    const SharedLibrary driver("libcuda.so.1", "NVIDIA's driver");
    validate_device_index(index);
    return std::make_shared<CudaGpu>(index, driver);
  } catch (const Error& error) {
    fail_input("GPU {} cannot be used: {}; fix that, or use the device cpu", index, error.what());
  }
}

}  // namespace headrace::cuda
