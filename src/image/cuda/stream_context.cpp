#include "image/cuda/stream_context.hpp"

namespace headrace::cuda {
namespace {

Size get_stored_size(const ImageTransfer& transfer) {
  return transfer.orientation.transform_size(transfer.region.size());
}

size_t get_row_stride(const ImageTransfer& transfer) {
  return round_up_to_alignment(size_t{3} * get_stored_size(transfer).width);
}

// The bitmap's steps apply the EXIF orientation, so the pixels need not be rotated.
Bitmap make_oriented_bitmap(const ImageTransfer& transfer, const JpegTask& task) {
  const Orientation& orientation = transfer.orientation;
  const auto stride = static_cast<int>(task.stride);
  const Rect origin = orientation.to_stored_region({0, 0, 1, 1}, get_stored_size(transfer));
  Bitmap bitmap{task.pixels, int64_t{origin.y} * stride + origin.x * 3, orientation.flip_x ? -3 : 3,
                orientation.flip_y ? -stride : stride};
  if (orientation.is_transposed) std::swap(bitmap.step_x, bitmap.step_y);
  return bitmap;
}

}  // namespace

uint8_t* StreamContext::reserve_buffer(DeviceBuffer& buffer, size_t required_bytes,
                                       Allocation (Gpu::*allocate)(size_t)) {
  if (required_bytes > buffer.capacity_bytes) {
    buffer = {};
    const size_t capacity_bytes = round_up_to_alignment(required_bytes + required_bytes / 4);
    buffer = {(gpu_.*allocate)(capacity_bytes), capacity_bytes};
  }
  return buffer.memory.get();
}

void StreamContext::decode_with_nvjpeg(const std::vector<ImageTransfer*>& transfers, StagingBuffer& staging) {
  if (transfers.empty()) return;
  size_t total_bytes = 0;
  for (const ImageTransfer* transfer : transfers)
    total_bytes += get_row_stride(*transfer) * get_stored_size(*transfer).height;
  uint8_t* next_pixels = reserve_buffer(nvjpeg_pixels_, total_bytes);
  std::vector<JpegTask> tasks;
  for (ImageTransfer* transfer : transfers) {
    transfer->bitmap = make_oriented_bitmap(
        *transfer, tasks.emplace_back(JpegTask{transfer->file, next_pixels, get_row_stride(*transfer)}));
    next_pixels += get_row_stride(*transfer) * get_stored_size(*transfer).height;
  }
  if (stream_->decode_with_nvjpeg(tasks)) return;

  // One bad file fails the entire call. Only that file falls back to the CPU, so that no sample's pixels
  // depend on its batch.
  Decoder decoder;
  for (size_t i = 0; i < transfers.size(); ++i) {
    stream_->synchronize();
    if (stream_->decode_with_nvjpeg({&tasks[i], 1})) continue;
    ImageTransfer& rejected_transfer = *transfers[i];
    decoder.open({.file = rejected_transfer.file});
    rejected_transfer.kind = ImageTransfer::TransferKind::uploaded;
    rejected_transfer.bitmap =
        stage_pixels(staging, decoder.decode(rejected_transfer.region), rejected_transfer.region);
  }
}

const uint8_t* StreamContext::upload_inputs(const StagingBuffer& staging) {
  staging.upload(*stream_, reserve_buffer(uploaded_inputs_, staging.size_bytes()));
  return uploaded_inputs_.memory.get();
}

const uint8_t* StreamContext::decode_jpegs(const JpegBatchBuilder& jpeg_builder, StagingBuffer& staging) {
  if (jpeg_builder.get_image_count() == 0) return nullptr;
  JpegBatch batch = jpeg_builder.stage_batch(
      staging, [&](size_t size_bytes) { return reserve_buffer(jpeg_batch_, size_bytes); });
  batch.input = uploaded_inputs_.memory.get();
  batch.workspace = reserve_buffer(jpeg_workspace_, jpeg_builder.get_workspace_bytes());
  batch.failure_flags = reserve_buffer(failure_flags_, jpeg_builder.get_image_count(), &Gpu::allocate_pinned);
  std::fill_n(batch.failure_flags, batch.image_count, 0);
  staging.upload(*stream_, jpeg_batch_.memory.get());
  stream_->decode_with_kernels(batch);
  return batch.workspace;
}

void StreamContext::launch_kernels(const LaunchPlan& launch_plan, StagingBuffer& staging) {
  const size_t passes_offset = staging.append(launch_plan.passes());
  const size_t ops_offset = staging.append(launch_plan.ops());
  const size_t tables_offset = staging.append(launch_plan.tables());
  uint8_t* base = reserve_buffer(launch_plan_, staging.size_bytes());
  const KernelBuffers buffers{
      reinterpret_cast<const Pass*>(base + passes_offset),
      reinterpret_cast<const PixelOp*>(base + ops_offset), base + tables_offset,
      reinterpret_cast<Texel*>(reserve_buffer(scratch_, launch_plan.get_scratch_bytes()))};
  staging.upload(*stream_, base);
  for (const KernelLaunch& launch : launch_plan.launches()) stream_->launch_kernel(buffers, launch);
}

}  // namespace headrace::cuda
