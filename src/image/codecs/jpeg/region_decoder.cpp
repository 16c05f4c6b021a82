#include "image/codecs/jpeg/region_decoder.hpp"

namespace headrace::jpeg {
namespace {

constexpr CoefficientOffsets group_offsets = [] {
  CoefficientOffsets offsets = natural_offsets;
  for (uint8_t& offset : offsets) offset = static_cast<uint8_t>(get_coefficient_offset(offset));
  return offsets;
}();

ptrdiff_t round_up_to_group(ptrdiff_t sample_count) {
  return (sample_count + max_sample_lane_count - 1) / max_sample_lane_count * max_sample_lane_count;
}

}  // namespace

bool RegionDecoder::supports_geometry(const ScanGeometry& geometry) {
  const auto [block_columns, block_rows] = geometry.luma_block_grid;
  // libjpeg-turbo does not interpolate chroma that is only two samples wide.
  return block_rows <= block_columns &&
         (block_columns == 1 || (block_columns == 2 && geometry.size.width > 4));
}

void RegionDecoder::prepare_component(Component& component, Size block_grid,
                                      const uint16_t* quantizers) const {
  component.block_grid = block_grid;
  component.width = 8 * block_grid.width * mcu_region_.width;
  // The padding also holds the replicated samples on both sides of a row.
  component.stride = round_up_to_group(component.width) + max_sample_lane_count;
  const ptrdiff_t mcu_row_size = 8 * block_grid.height * component.stride;
  component.coefficients = component.buffer.reserve<int16_t>(3 * mcu_row_size + 3 * component.stride);
  std::fill_n(component.coefficients, mcu_row_size, 0);
  component.samples = component.coefficients + mcu_row_size + max_sample_lane_count;
  component.upsampled_row = component.samples + 2 * mcu_row_size;
  for (int index = 0; index < 64; ++index) {
    for (int x = 0; x < max_sample_lane_count; x += 8)
      component.quantizers[get_coefficient_offset(index) + x] = static_cast<int16_t>(quantizers[index]);
  }
}

void RegionDecoder::reconstruct_samples(int mcu_row) {
  for (int index = 0; index < geometry_.component_count; ++index) {
    const Component& component = components_[index];
    const int top = 8 * component.block_grid.height * mcu_row;
    for (int y = 0; y < 8 * component.block_grid.height; y += 8) {
      apply_idct(component.coefficients + y * component.stride, component.quantizers.data(), component.width,
                 component.get_row(top + y), component.stride);
    }
    if (component.block_grid == geometry_.luma_block_grid) continue;
    const int width = std::min(component.width, (geometry_.size.width + 1) / 2 - 8 * mcu_region_.x);
    for (int y = top; y < top + 8; ++y) {
      int16_t* row = component.get_row(y);
      row[-1] = row[0];
      row[width] = row[width - 1];
    }
  }
}

const int16_t* RegionDecoder::get_full_row(int component_index, int y) const {
  const Component& component = components_[component_index];
  if (component.block_grid == geometry_.luma_block_grid) return component.get_row(y);
  if (geometry_.luma_block_grid.height == 1) {
    upsample_row(component.get_row(y), nullptr, component.width, component.upsampled_row);
  } else {
    const int far_y = std::clamp(y / 2 + y % 2 * 2 - 1, 0, (geometry_.size.height - 1) / 2);
    upsample_row(component.get_row(y / 2), component.get_row(far_y), component.width,
                 component.upsampled_row);
  }
  return component.upsampled_row;
}

std::optional<ImageView> RegionDecoder::decode_region(ScanReader& reader, const ScanGeometry& geometry,
                                                      const std::array<const uint16_t*, 3>& quantizers,
                                                      Rect region, Buffer& buffer) {
  geometry_ = geometry;
  mcu_region_ = geometry.get_mcu_region(region);
  const int component_count = geometry.component_count;
  for (int index = 0; index < component_count; ++index)
    prepare_component(components_[index], index == 0 ? geometry.luma_block_grid : Size{1, 1},
                      quantizers[index]);
  blocks_.clear();
  for (int mcu_column = 0; mcu_column < mcu_region_.width; ++mcu_column) {
    for (const Component& component : std::span(components_).first(component_count)) {
      const auto [column_count, row_count] = component.block_grid;
      for (int y = 0; y < row_count; ++y) {
        for (int x = mcu_column * column_count; x < (mcu_column + 1) * column_count; ++x)
          blocks_.push_back(component.coefficients + 8 * y * component.stride + get_block_offset(8 * x));
      }
    }
  }

  const Size mcu_size = geometry.get_mcu_size();
  const ptrdiff_t stride = round_up_to_group(region.width) * component_count;
  uint8_t* pixels = buffer.reserve(stride * region.height);
  for (int mcu_row = mcu_region_.y, y = region.y; mcu_row < mcu_region_.get_bottom(); ++mcu_row) {
    if (!reader.read_mcus(mcu_row * geometry.mcu_grid.width + mcu_region_.x, mcu_region_.width,
                          {blocks_.data(), &group_offsets}))
      return {};
    reconstruct_samples(mcu_row);
    // With vertical subsampling, the last row of an MCU needs the first chroma row of the next.
    const int end = mcu_row + 1 == mcu_region_.get_bottom()
                        ? region.get_bottom()
                        : (mcu_row + 1) * mcu_size.height - (geometry.luma_block_grid.height - 1);
    for (; y < std::min(end, region.get_bottom()); ++y) {
      std::array<const int16_t*, 3> rows{};
      for (int index = 0; index < component_count; ++index)
        rows[index] = get_full_row(index, y) + (region.x - mcu_region_.x * mcu_size.width);
      convert_row(rows, region.width, pixels + (y - region.y) * stride);
    }
  }
  return ImageView{pixels, stride, component_count, region};
}

}  // namespace headrace::jpeg
