#pragma once

#include <filesystem>
#include <map>
#include <optional>

#include "core/config_node.hpp"

// Every function in this file throws InputError for invalid input.

namespace headrace {

/// The class names of a segmentation dataset, and the mapping from its mask colors to class indices.
struct ColorMap {
  static constexpr int ignored_label = -1;

  /// Builds the map from the option `colors`. Whatever the option does not specify is read from the files
  /// that annotation tools write to `directory` or its parent.
  static ColorMap load_color_map(const ConfigNode& colors, const std::filesystem::path& directory);

  /// Returns whether all colors are gray, so that the map also applies to grayscale masks. Otherwise such
  /// masks contain class indices.
  bool has_only_gray_colors() const;

  std::vector<std::string> class_names;  ///< Indexed by label. May be empty.
  /// The label of each color (see mask_color.hpp), or `ignored_label`. Empty if there is no color map.
  std::map<uint32_t, int> label_by_color;
  /// If true, a color with three equal channels encodes that value as its class index.
  bool is_gray_value_label = false;
};

/// Parses a list of colors, or a map from class names to colors.
ColorMap parse_color_map(const ConfigNode& colors);

/// Reads a table with a header, and with columns for the class's name, its id or its color. The class with
/// the id `first_id` gets the label 0. Returns an empty map if the header has neither ids nor colors.
ColorMap read_class_table(const std::filesystem::path& path, int first_id = 0);

/// Returns the lines of the first of `file_names` in `directory` or its parent, or an empty list if there is
/// no such file.
std::vector<std::string> find_class_names(const std::filesystem::path& directory,
                                          std::initializer_list<const char*> file_names = {
                                              "classes.txt", "class_names.txt"});

}  // namespace headrace
