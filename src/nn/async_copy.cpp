#include "nn/async_copy.hpp"

#include <c10/core/Event.h>
#include <c10/core/StreamGuard.h>
#include <c10/core/impl/VirtualGuardImpl.h>

#include "distributed/torch_pch.hpp"

namespace headrace {

// On the compute stream, the copy could start only after the previous step, and the GPU would then idle while
// the loader's images occupy the bus. On a dedicated stream, the copy completes one step ahead.
at::Tensor copy_to_device_async(const at::Tensor& tensor, at::Device device) {
  if (tensor.device() == device) return tensor;
  if (tensor.numel() == 0) return at::empty_like(tensor, device);
  const c10::impl::VirtualGuardImpl device_api(device.type());
  // A process has one GPU. The compute stream comes from the low-priority pool.
  static const c10::Stream copy_stream = device_api.getStreamFromGlobalPool(device, /*isHighPriority=*/true);
  const c10::Stream compute_stream = device_api.getStream(device);
  const c10::StreamGuard stream_guard(copy_stream);
  at::Tensor copy = tensor.pin_memory().to(device, /*non_blocking=*/true);
  c10::Event copy_event(device.type());
  copy_event.record(copy_stream);
  copy_event.block(compute_stream);
  copy.record_stream(compute_stream);
  return copy;
}

}  // namespace headrace
