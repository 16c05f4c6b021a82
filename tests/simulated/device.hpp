#pragma once

// This directory simulates a GPU for LibTorch on the host. The executable links no CUDA kernels, so the
// simulator registers for the CUDA dispatch key and runs the CPU kernels. Like a real GPU, it rejects host
// operands, makes its memory inaccessible to host code, and replays a graph without the code that captured
// it. It does not model cuDNN, streams or timing.

#include "distributed/torch_pch.hpp"

namespace headrace::simulated {

using IValueList = std::vector<c10::IValue>;

/// The simulated GPU of this process.
inline at::Device current_device{at::kCUDA, 0};

/// Device addresses have this bit set, so that a host access causes a segmentation fault.
constexpr uintptr_t device_address_bit = uintptr_t{1} << 62;

/// Returns `address` with `device_address_bit` set or cleared. A null pointer stays null.
template <class T>
T* with_device_bit(T* address, bool is_set) {
  const auto bits = reinterpret_cast<uintptr_t>(address) & ~device_address_bit;
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  return reinterpret_cast<T*>(is_set && bits != 0 ? bits | device_address_bit : bits);
}

/// Returns the defined tensors among `values`, including those inside lists.
std::vector<at::Tensor> collect_tensors(at::ArrayRef<c10::IValue> values);
/// Moves a tensor and its storage between the host and the device, without copying.
void relocate_tensor(const at::Tensor& tensor, at::Device device);
/// Returns a non-owning CPU tensor over the same memory.
at::Tensor make_host_alias(const at::Tensor& tensor);

at::Allocator& get_pinned_allocator();
/// Registers every CPU operator for the simulated device.
void register_operators();

/// Marks a host-device synchronization. Writes "host sync: " and `cause` to standard error, or throws during
/// graph capture.
void report_synchronization(std::string_view cause);

/// The size of the largest allocation so far. The simulator reports it as the GPU's memory use, because it
/// also grows with the batch size.
inline int64_t max_storage_bytes = 0;

}  // namespace headrace::simulated
