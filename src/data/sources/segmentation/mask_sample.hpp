#pragma once

#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>

#include "core/config_node.hpp"
#include "image/codecs/mask_decoder.hpp"

// Collects statistics over a fixed pseudorandom sample of a dataset's masks.

namespace headrace {

/// Thread-safe access to the encoded masks of a dataset.
struct MaskFiles {
  std::string location;  ///< Identifies the dataset in messages.
  int64_t count = 0;
  /// Returns the bytes of a mask, which may point into the buffer. Throws InputError.
  std::function<ByteSpan(int64_t, Buffer&)> read_mask;
  std::function<std::string(int64_t)> get_mask_name;
};

/// Calls `callback` for up to `max_count` masks in a fixed pseudorandom order, until it returns false.
/// Corrupt masks are skipped, since they are reported when their samples are read. Returns the number of
/// masks that were tried.
int64_t visit_masks(const MaskFiles& files, int64_t max_count,
                    const std::function<bool(const RawMask&)>& callback);

/// The colors that the palette masks of a dataset have at the indices that they use.
class ReferencePalette {
 public:
  /// Parses the result of `to_config`.
  static ReferencePalette from_config(const ConfigNode& config);
  /// Returns a map from index to color.
  ConfigNode to_config() const;

  /// Records entry `index` of a file's `palette`, unless that index has a color.
  void add(ByteSpan palette, uint32_t index);
  /// Returns a description of how entry `index` of another file's `palette` contradicts this palette, or
  /// nullopt. A complete palette may have other colors, since it only selects how indices are displayed.
  std::optional<std::string> find_conflict(ByteSpan palette, uint32_t index) const;
  const std::map<uint32_t, uint32_t>& get_colors() const { return color_by_index_; }

 private:
  void add_color(uint32_t index, uint32_t color);

  bool has_complete_palette_ = false;
  std::map<uint32_t, uint32_t> color_by_index_;
  std::map<uint32_t, uint32_t> index_by_color_;
};

struct MaskStatistics {
  /// Returns whether `values` has white, and otherwise only black.
  bool is_black_and_white() const;

  int64_t mask_count = 0;       ///< The size of the sample, for `visit_masks`.
  int64_t max_pixel_count = 0;  ///< The size of the largest mask.
  /// The gray values, palette indices and levels of gray RGB pixels, in lossless masks of over 1 bit.
  std::set<uint32_t> values;
  /// The displayed colors of the lossless 8-bit masks. It stops growing at `max_color_count`.
  std::set<uint32_t> colors;
  static constexpr size_t max_color_count = 1024;
  ReferencePalette palette;
  bool has_palette_conflict = false;
  bool has_rgb_masks = false;
  bool has_colored_rgb_pixels = false;
  bool has_lossy_masks = false;
  bool has_varying_alpha = false;
};

/// Samples masks until `min_mask_count` of them have more than one value. If `expects_many_classes` is set,
/// masks of only 0 and 255 do not count.
MaskStatistics collect_mask_statistics(const MaskFiles& files, int64_t min_mask_count,
                                       bool expects_many_classes);

/// The values that a sample of masks has besides 0.
struct ForegroundValues {
  std::optional<int64_t> mask_with_1;    ///< The index of a mask whose only other value is 1.
  std::optional<int64_t> mask_with_255;  ///< The index of a mask of 0 and 255.
  bool has_other_masks = false;          ///< Whether a mask has both 1 and 255, or any third value.
};

ForegroundValues collect_foreground_values(const MaskFiles& files);

}  // namespace headrace
