#include "tasks/batch_uploader.hpp"

#include <c10/core/impl/VirtualGuardImpl.h>

#include <bit>

#include "distributed/torch_pch.hpp"
#include "nn/async_copy.hpp"

namespace headrace {
namespace {

constexpr size_t max_in_flight_batches = 2;
constexpr size_t min_target_rows = 32;

at::ScalarType to_scalar_type(DType dtype) {
  constexpr std::array scalar_types{at::kByte, at::kHalf, at::kBFloat16, at::kFloat, at::kLong};
  return scalar_types.at(static_cast<size_t>(dtype));
}

const char* get_dtype_name(at::ScalarType dtype) {
  if (dtype == at::kHalf) return "float16";
  if (dtype == at::kBFloat16) return "bfloat16";
  return dtype == at::kDouble ? "float64" : "float32";
}

c10::Stream get_current_stream(at::Device device) {
  return c10::impl::VirtualGuardImpl(device.type()).getStream(device);
}

}  // namespace

void BatchUploader::configure_loader(LoaderOptions& loader_options) const {
  loader_options.device = {device_.is_cuda() ? device_.index() : -1};
  loader_options.layout = Layout::nhwc;
  loader_options.dtype = dtype_ == at::kHalf       ? DType::float16
                         : dtype_ == at::kBFloat16 ? DType::bfloat16
                                                   : DType::float32;
}

at::Tensor BatchUploader::upload_array(const Array& array) const {
  const at::TensorOptions options(to_scalar_type(array.dtype));
  if (array.size_bytes() == 0) return at::empty(array.shape, options.device(device_));
  const at::Device source_device = array.device.is_cuda() ? device_ : at::Device(at::kCPU);
  return copy_to_device_async(at::from_blob(array.data, array.shape, options.device(source_device)), device_);
}

at::Tensor BatchUploader::upload_targets(const at::Tensor& targets, const ProcessGroup& process_group) const {
  std::vector<double> row_counts(process_group.size());
  row_counts[process_group.rank()] = targets.size(0);
  const int64_t padded_row_count = std::bit_ceil(
      std::max(min_target_rows, static_cast<size_t>(std::ranges::max(process_group.all_reduce(row_counts)))));
  return copy_to_device_async(
      at::constant_pad_nd(targets, {0, 0, 0, padded_row_count - targets.size(0)}).contiguous(), device_);
}

void BatchUploader::upload_batch(const Batch& batch, const std::function<void(const Inputs&)>& callback) {
  while (!in_flight_batches_.empty() &&
         (in_flight_batches_.size() >= max_in_flight_batches || in_flight_batches_.front().second.query())) {
    in_flight_batches_.front().second.synchronize();
    in_flight_batches_.pop_front();
  }
  if (device_.is_cuda()) in_flight_batches_.emplace_back(batch, device_.type());

  Inputs inputs{.offset = batch.slice.offset, .global_size = batch.slice.global_size, .batch = &batch};
  inputs.batch_indices.resize(batch.slice.size);
  std::iota(inputs.batch_indices.begin(), inputs.batch_indices.end(), 0);
  for (const Array& view : batch.views)
    inputs.views.push_back(upload_array(view).permute({0, 3, 1, 2}).to(dtype_));
  if (batch.targets.labels) inputs.labels = upload_array(batch.targets.labels);
  if (batch.targets.masks) inputs.masks = upload_array(batch.targets.masks);
  if (batch.targets.vectors) inputs.vectors = upload_array(batch.targets.vectors);
  if (batch.widths) inputs.widths = upload_array(batch.widths);
  if (batch.upload_python_batch)
    inputs.python_batch = batch.upload_python_batch(device_.str(), get_dtype_name(dtype_));
  callback(inputs);
  if (device_.is_cuda()) in_flight_batches_.back().second.record(get_current_stream(device_));
}

void BatchUploader::upload_rows(const Batch& batch, const std::vector<int64_t>& rows,
                                const std::function<void(const Inputs&)>& callback) {
  upload_batch(batch, [&](Inputs inputs) {
    const at::Tensor row_indices = at::tensor(rows, at::kLong).to(device_);
    for (at::Tensor* tensor : inputs.get_defined_tensors()) *tensor = tensor->index_select(0, row_indices);
    for (at::Tensor& view : inputs.views) view = view.contiguous(at::MemoryFormat::ChannelsLast);
    inputs.batch_indices = rows;
    inputs.global_size = std::ssize(rows);
    callback(inputs);
  });
}

void BatchUploader::synchronize() {
  if (device_.is_cuda()) get_current_stream(device_).synchronize();
  in_flight_batches_.clear();
}

}  // namespace headrace
