#include "train/engine/accelerator.hpp"

#include <dlfcn.h>

#include <cstdlib>
#include <filesystem>

#include "core/error.hpp"
#include "train/python_bridge.hpp"

namespace headrace {
namespace {

constexpr const char* driver_library = "libcuda.so.1";

[[noreturn]] void throw_gpu_error(std::string_view cause) {
  fail("the GPU cannot be used: {}; fix this error, or set device=cpu", cause);
}

void* open_library(const char* name) {
  void* library = dlopen(name, RTLD_LAZY);
  if (library == nullptr) throw_gpu_error(dlerror());
  return library;
}

template <class Function>
Function* load_symbol(void* library, const char* name) {
  void* address = dlsym(library, name);
  if (address == nullptr) throw_gpu_error(dlerror());
  return reinterpret_cast<Function*>(address);
}

}  // namespace

bool is_gpu_present() {
  const char* visible_devices = std::getenv("CUDA_VISIBLE_DEVICES");
  if (visible_devices != nullptr && (*visible_devices == '\0' || std::string_view(visible_devices) == "-1"))
    return false;
  return std::filesystem::exists("/dev/nvidiactl") || dlopen(driver_library, RTLD_LAZY) != nullptr;
}

int count_gpus() {
  // Querying the driver is fast, whereas LibTorch's CUDA libraries take seconds to load.
  void* driver = open_library(driver_library);
  int gpu_count = 0;
  int status = load_symbol<int(unsigned)>(driver, "cuInit")(0);
  if (status == 0) status = load_symbol<int(int*)>(driver, "cuDeviceGetCount")(&gpu_count);
  if (status == 0 && gpu_count > 0) return gpu_count;

  const char* error_text = nullptr;
  if (status != 0) load_symbol<int(int, const char**)>(driver, "cuGetErrorString")(status, &error_text);
  const char* visible_devices = std::getenv("CUDA_VISIBLE_DEVICES");
  throw_gpu_error(fmt::format(
      "the driver reports \"{}\"{}", error_text != nullptr ? error_text : "no device",
      visible_devices != nullptr ? fmt::format(", with CUDA_VISIBLE_DEVICES={}", visible_devices) : ""));
}

std::unique_ptr<Accelerator> open_accelerator(int device_index) {
  std::filesystem::path path = is_python_worker() ? get_python_bridge().executable_path
                                                  : std::filesystem::read_symlink("/proc/self/exe");
  path.replace_filename("libheadrace_gpu.so");
  if (!std::filesystem::exists(path)) {
    throw_gpu_error(fmt::format("{} is missing, since this build found no nvcc on the PATH", path.string()));
  }
  const auto entry_point = load_symbol<decltype(headrace_open_accelerator)>(open_library(path.c_str()),
                                                                            "headrace_open_accelerator");
  try {
    return std::unique_ptr<Accelerator>(entry_point(device_index));
  } catch (const std::runtime_error& error) {
    throw_gpu_error(error.what());
  }
}

}  // namespace headrace
