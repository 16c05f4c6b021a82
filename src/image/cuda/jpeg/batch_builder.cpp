#include "image/cuda/jpeg/batch_builder.hpp"

#include <utility>

#include "image/codecs/jpeg/scan_reader.hpp"

namespace headrace::cuda {
namespace {

// A block that begins inside the data has at most 65 symbols of 31 bits, and BitReader reads 12 bytes ahead.
constexpr size_t max_overrun_bytes = 272;

}  // namespace

JpegImage stage_jpeg(StagingBuffer& staging, const jpeg::BaselineScan& scan, Rect region) {
  static_assert(max_overrun_bytes <= jpeg::mcu_overrun_bytes);
  JpegImage image{.geometry = scan.geometry,
                  .mcu_region = scan.geometry.get_mcu_region(region),
                  .segment_count = static_cast<int>(scan.segment_end_bits.size())};
  std::vector<JpegSegment> segments;
  segments.reserve(image.segment_count);
  for (const uint32_t end_bit : scan.segment_end_bits) {
    segments.push_back({image.bit_count, end_bit, image.chunk_count});
    // An empty segment has one chunk too, which reports its missing blocks.
    image.chunk_count += static_cast<int>(std::max(end_bit - image.bit_count, 1U) - 1) / jpeg_chunk_bits + 1;
    image.bit_count = end_bit;
  }
  image.data_offset = staging.append(scan.data, image.bit_count / 8 + max_overrun_bytes);
  image.tables_offset = staging.append(&scan.tables, sizeof scan.tables);
  image.segments_offset = staging.append(segments);
  return image;
}

size_t JpegBatchBuilder::allocate_workspace(size_t size_bytes) {
  return std::exchange(workspace_bytes_, workspace_bytes_ + round_up_to_alignment(size_bytes));
}

void JpegBatchBuilder::add_work_items(std::vector<JpegWorkItem>& items, int component, int64_t element_count,
                                      int group_size) const {
  for (int index = 0; int64_t{index} * group_size < element_count; ++index)
    items.push_back({static_cast<int>(images_.size()), component, index});
}

Bitmap JpegBatchBuilder::add_image(JpegImage image, const Orientation& orientation) {
  const jpeg::ScanGeometry& geometry = image.geometry;
  image.lookup_offset = allocate_workspace(sizeof(HuffmanLookup));
  image.chunks_offset = allocate_workspace(sizeof(JpegChunk) * image.chunk_count);
  image.locations_offset = allocate_workspace(sizeof(BlockLocation) * geometry.get_mcu_block_count() *
                                              geometry.mcu_grid.width * image.mcu_region.height);
  add_work_items(chunk_groups_, 0, image.chunk_count, jpeg_chunks_per_group);
  for (int component = 0; component < geometry.component_count; ++component) {
    const int64_t block_count = image.get_plane_block_grid(component).get_area();
    image.plane_offsets[component] = allocate_workspace(64 * block_count);
    add_work_items(block_groups_, component, block_count, jpeg_blocks_per_group);
  }
  const bool has_color = geometry.component_count == 3;
  if (has_color) {
    const int64_t pixel_count = 64 * image.get_plane_block_grid(0).get_area();
    image.pixels_offset = allocate_workspace(4 * pixel_count);
    add_work_items(pixel_groups_, 0, pixel_count, jpeg_pixels_per_group);
  }
  images_.push_back(image);

  // The bitmap's steps apply the orientation, so the pixels need not be rotated.
  const Size mcu_size = geometry.get_mcu_size();
  const int pixel_bytes = has_color ? 4 : 1;
  const int stride = pixel_bytes * mcu_size.width * image.mcu_region.width;
  const Rect origin = orientation.to_stored_region({0, 0, 1, 1}, geometry.size);
  Bitmap bitmap{.offset = static_cast<int64_t>(has_color ? image.pixels_offset : image.plane_offsets[0]) +
                          int64_t{origin.y - mcu_size.height * image.mcu_region.y} * stride +
                          int64_t{origin.x - mcu_size.width * image.mcu_region.x} * pixel_bytes,
                .step_x = orientation.flip_x ? -pixel_bytes : pixel_bytes,
                .step_y = orientation.flip_y ? -stride : stride,
                .channel_count = geometry.component_count};
  if (orientation.is_transposed) std::swap(bitmap.step_x, bitmap.step_y);
  return bitmap;
}

JpegBatch JpegBatchBuilder::stage_batch(StagingBuffer& staging,
                                        const std::function<uint8_t*(size_t)>& reserve_device_memory) const {
  const std::array offsets{staging.append(images_), staging.append(chunk_groups_),
                           staging.append(block_groups_), staging.append(pixel_groups_)};
  const uint8_t* memory = reserve_device_memory(staging.size_bytes());
  const auto make_work_list = [&](size_t offset, const std::vector<JpegWorkItem>& items) {
    return JpegWorkList{reinterpret_cast<const JpegWorkItem*>(memory + offset),
                        static_cast<int>(items.size())};
  };
  return {.images = reinterpret_cast<const JpegImage*>(memory + offsets[0]),
          .image_count = static_cast<int>(images_.size()),
          .chunk_groups = make_work_list(offsets[1], chunk_groups_),
          .block_groups = make_work_list(offsets[2], block_groups_),
          .pixel_groups = make_work_list(offsets[3], pixel_groups_)};
}

}  // namespace headrace::cuda
