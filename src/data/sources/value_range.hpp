#pragma once

#include <array>
#include <optional>
#include <string_view>

#include "core/config_node.hpp"
#include "image/pixels.hpp"

namespace headrace {

inline constexpr std::array sample_types{SampleType::uint8, SampleType::uint16, SampleType::float32};

/// Returns NumPy's name of `type`, which is also its key in the `value_range` option.
std::string_view get_sample_type_name(SampleType type);

/// Returns all values of an integer type, or 0 to 1 for float32.
IntensityRange get_full_range(SampleType type);

/// A value of the `value_range` option: an optional range for each sample type.
class ValueRanges {
 public:
  /// Parses null, "auto", "dtype", [low, high], or a map from sample type names to [low, high]. Throws
  /// InputError.
  static ValueRanges parse_option(const ConfigNode& value);
  /// Returns the map that `parse_option` accepts, or a null node if no range is set.
  ConfigNode to_config() const;

  /// Copies the ranges of `defaults` for the types that have none.
  void apply_defaults(const ValueRanges& defaults);
  IntensityRange get_range(SampleType type) const { return (*this)[type].value_or(get_full_range(type)); }

  std::optional<IntensityRange>& operator[](SampleType type) { return ranges_[static_cast<size_t>(type)]; }
  const std::optional<IntensityRange>& operator[](SampleType type) const {
    return ranges_[static_cast<size_t>(type)];
  }

 private:
  std::array<std::optional<IntensityRange>, sample_types.size()> ranges_;
};

/// Infers the value range of a dataset from some of its images, which have one sample type. The result does
/// not depend on their order.
class ValueRangeEstimator {
 public:
  void add_image(const ImageView& image);
  IntensityRange estimate_range(SampleType type) const;

 private:
  /// The extremes of the samples that are not conventional no-data values. `low > high` if there is none.
  IntensityRange data_extremes_{1e300, -1e300};
  /// One bit for each conventional no-data value that occurred.
  uint32_t no_data_mask_ = 0;
};

}  // namespace headrace
