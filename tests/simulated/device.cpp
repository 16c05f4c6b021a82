// This file implements the simulated device's memory, and the driver hooks that LibTorch calls.

#include "simulated/device.hpp"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/detail/CUDAHooksInterface.h>
#include <c10/core/impl/alloc_cpu.h>

#include <iostream>

#include "distributed/torch_pch.hpp"
#include "simulated/graph.hpp"

namespace headrace::simulated {
namespace {

struct TensorImplAccessor : c10::TensorImpl {
  using TensorImpl::device_opt_;
};

struct PinnedAllocator : at::Allocator {
  at::DataPtr allocate(size_t size_bytes) override {
    void* data = c10::alloc_cpu(size_bytes);
    return {data, data, c10::free_cpu, at::kCPU};
  }
  void copy_data(void* destination, const void* source, size_t size_bytes) const override {
    default_copy_data(destination, source, size_bytes);
  }
};

struct SimulatedGuardImpl : c10::impl::DeviceGuardImplInterface {
  at::DeviceType type() const override { return at::kCUDA; }
  at::DeviceIndex deviceCount() const noexcept override {
    return static_cast<at::DeviceIndex>(current_device.index() + 1);
  }
  at::Device getDevice() const override { return current_device; }
  void uncheckedSetDevice(at::Device /*device*/) const noexcept override {}
  void setDevice(at::Device /*device*/) const override {}
  at::Device exchangeDevice(at::Device device) const override {
    TORCH_CHECK(!device.has_index() || device == current_device, "the process of ", current_device,
                " tried to use ", device);
    return current_device;
  }

  c10::Stream getStream(at::Device /*device*/) const override {
    return c10::Stream(c10::Stream::DEFAULT, current_device);
  }
  c10::Stream getStreamFromGlobalPool(at::Device device, bool /*is_high_priority*/) const override {
    return getStream(device);
  }
  c10::Stream exchangeStream(c10::Stream stream) const override { return stream; }
  void synchronizeStream(const c10::Stream& /*stream*/) const override { report_synchronization("a stream"); }

  // An event marks earlier operations, so waiting for one does not drain the device's queue.
  void record(void** event, const c10::Stream& /*stream*/, at::DeviceIndex /*index*/,
              c10::EventFlag /*flag*/) const override {
    *event = &current_device;
  }
  void block(void* /*event*/, const c10::Stream& /*stream*/) const override {}
  bool queryEvent(void* /*event*/) const override { return false; }
  void synchronizeEvent(void* /*event*/) const override {}
};

C10_REGISTER_GUARD_IMPL(CUDA, SimulatedGuardImpl);

}  // namespace

std::vector<at::Tensor> collect_tensors(at::ArrayRef<c10::IValue> values) {
  std::vector<at::Tensor> tensors;
  for (const c10::IValue& value : values) {
    if (value.isList()) std::ranges::copy(collect_tensors(value.toListRef()), std::back_inserter(tensors));
    if (value.isTensor() && value.toTensor().defined()) tensors.push_back(value.toTensor());
  }
  return tensors;
}

void relocate_tensor(const at::Tensor& tensor, at::Device device) {
  max_storage_bytes = std::max<int64_t>(max_storage_bytes, tensor.storage().nbytes());
  at::DataPtr& pointer = tensor.storage().unsafeGetStorageImpl()->_mutable_data_ptr_no_checks();
  void* data = with_device_bit(pointer.get(), device.is_cuda());
  const c10::DeleterFnPtr deleter = pointer.get_deleter();
  pointer = at::DataPtr(data, pointer.release_context(), deleter, device);
  tensor.unsafeGetTensorImpl()->_change_backend_component_keys(device);
  tensor.unsafeGetTensorImpl()->*& TensorImplAccessor::device_opt_ = device;
}

at::Tensor make_host_alias(const at::Tensor& tensor) {
  const at::Storage& storage = tensor.storage();
  at::Storage alias({}, storage.nbytes(),
                    at::DataPtr(with_device_bit(storage.data_ptr().get(), false), at::kCPU));
  at::Tensor result = at::detail::make_tensor<c10::TensorImpl>(
      std::move(alias), c10::DispatchKeySet(c10::DispatchKey::CPU), tensor.dtype());
  c10::TensorImpl& impl = *result.unsafeGetTensorImpl();
  impl.set_sizes_and_strides(tensor.sizes(), tensor.strides(), tensor.storage_offset());
  if (tensor.unsafeGetTensorImpl()->is_wrapped_number()) impl.set_wrapped_number(true);
  return result;
}

at::Allocator& get_pinned_allocator() {
  static PinnedAllocator allocator;
  return allocator;
}

void report_synchronization(std::string_view cause) {
  TORCH_CHECK(Graph::capturing() == nullptr, "graph capture does not allow a host synchronization for ",
              cause);
  std::cerr << c10::str("host sync: ", cause, '\n');
}

}  // namespace headrace::simulated

namespace at {
namespace {

// LibTorch looks the class up by this name.
struct CUDAHooks : CUDAHooksInterface {
  explicit CUDAHooks(CUDAHooksArgs /*arguments*/) {}

  void init() const override {}
  bool isBuilt() const override { return true; }
  bool hasCUDA() const override { return true; }
  /// The simulated operators run on the host, so they draw from the CPU generator.
  const Generator& getDefaultGenerator(DeviceIndex /*device_index*/) const override {
    return detail::getDefaultCPUGenerator();
  }
  bool hasPrimaryContext(DeviceIndex /*index*/) const override { return true; }
  long versionCuDNN() const override { return 0; }
  Device getDeviceFromPtr(void* /*data*/) const override { return headrace::simulated::current_device; }
  Allocator* getPinnedMemoryAllocator() const override {
    return &headrace::simulated::get_pinned_allocator();
  }
};

REGISTER_CUDA_HOOKS(CUDAHooks);

}  // namespace
}  // namespace at
