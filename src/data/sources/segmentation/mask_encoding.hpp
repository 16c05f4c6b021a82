#pragma once

#include "data/sources/segmentation/color_map.hpp"
#include "data/sources/segmentation/mask_sample.hpp"
#include "data/sources/source_options.hpp"

namespace headrace {

/// How the values of a mask represent classes.
enum class MaskEncoding {
  indices,     ///< A gray value or palette index is the class index.
  binary,      ///< Black is class 0, and white is class 1.
  threshold,   ///< A gray level of at least `foreground_threshold` is class 1.
  alpha,       ///< An alpha value of at least `foreground_threshold` is class 1.
  colors,      ///< A color map assigns the classes.
  one_based,   ///< 0 is ignored, and n is class n - 1.
  cityscapes,  ///< Cityscapes' label ids, which map to its 19 train ids.
};

/// Declares and parses the option `mask_encoding`.
std::string parse_mask_encoding_option(Options& options);
/// Returns nullopt for "auto".
std::optional<MaskEncoding> parse_mask_encoding(std::string_view name);
std::string get_mask_encoding_name(MaskEncoding encoding);

constexpr bool has_two_classes(MaskEncoding encoding) {
  return encoding == MaskEncoding::binary || encoding == MaskEncoding::threshold ||
         encoding == MaskEncoding::alpha;
}

/// Returns whether `values` are so far apart that they are more likely gray levels than class indices.
bool are_values_sparse(const std::set<uint32_t>& values);

struct InferredEncoding {
  MaskEncoding encoding = MaskEncoding::indices;
  ConfigNode colors;         ///< A value for the option `colors`, or null.
  ReferencePalette palette;  ///< If indices are read from palette masks, their palettes must agree with it.
};

/// Infers the encoding from a fixed sample of `files`. `options.class_count` must include the number of class
/// names. If `options.encoding` is "colors", it infers only the colors. Throws InputError; for masks of a
/// single class, only if `is_training_split` is set.
InferredEncoding infer_mask_encoding(const MaskFiles& files, const MaskOptions& options,
                                     const ColorMap& color_map, bool is_training_split);

}  // namespace headrace
