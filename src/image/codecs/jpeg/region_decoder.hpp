#pragma once

#include <optional>

#include "image/codecs/jpeg/baseline_scan.hpp"
#include "image/codecs/jpeg/reconstruction_kernels.hpp"
#include "image/codecs/jpeg/scan_reader.hpp"

namespace headrace::jpeg {

/// Decodes a region of a scan with common subsampling, one row of MCUs at a time. Its pixels equal
/// libjpeg-turbo's, whose kernels process only one block at a time.
class RegionDecoder {
 public:
  static bool supports_geometry(const ScanGeometry& geometry);

  /// `reader` must have just opened the scan. `quantizers` has each component's table in natural order.
  /// Returns pixels in `buffer`, or nullopt if the data is corrupt.
  std::optional<ImageView> decode_region(ScanReader& reader, const ScanGeometry& geometry,
                                         const std::array<const uint16_t*, 3>& quantizers, Rect region,
                                         Buffer& buffer);

 private:
  struct Component {
    /// Returns row `y` of the component, which must be in one of the last two rows of MCUs.
    int16_t* get_row(int y) const { return samples + (y & (16 * block_grid.height - 1)) * stride; }

    Size block_grid;  ///< The size of one MCU in this component's blocks.
    int width = 0;    ///< The number of samples in a row of the region's MCUs.
    ptrdiff_t stride = 0;
    int16_t* coefficients = nullptr;  ///< One row of MCUs.
    int16_t* samples = nullptr;
    int16_t* upsampled_row = nullptr;
    alignas(64) std::array<int16_t, 8 * max_sample_lane_count> quantizers{};
    Buffer buffer;
  };

  void prepare_component(Component& component, Size block_grid, const uint16_t* quantizers) const;
  void reconstruct_samples(int mcu_row);
  /// Returns row `y` of a component at the image's resolution, from the left edge of the region's MCUs.
  const int16_t* get_full_row(int component_index, int y) const;

  ScanGeometry geometry_;
  Rect mcu_region_;
  std::array<Component, 3> components_;
  std::vector<int16_t*> blocks_;  ///< The blocks of one row of MCUs, in scan order.
};

}  // namespace headrace::jpeg
