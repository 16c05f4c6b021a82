#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>
#include "core/options.hpp"
#include "data/sources/target_fields.hpp"
#include "image/pixels.hpp"

namespace headrace {

/// Options that control how mask values map to class indices.
struct MaskOptions {
  /// The number of classes; any other label is an error. 0 selects the number of class names, if there are
  /// any.
  int class_count = 0;
  /// The label of the pixels that a sample's mask marks as ignored (see image/mask.hpp). The default is
  /// `get_default_ignore_index`.
  std::optional<int64_t> ignore_index;
  ConfigNode colors;              ///< The unparsed value of the `colors` option.
  std::string encoding = "auto";  ///< The value of the `mask_encoding` option.
  /// If true, a source without `class_count` or class names infers numeric names from all of its masks.
  bool needs_class_count = false;
};

/// Options that control how stored samples become channels and intensities.
struct PixelOptions {
  ConfigNode value_range;  ///< The unparsed value of the `value_range` option.
  int channel_count = 0;   ///< 0 infers the count from the images.
};

/// Options that select the columns of a table. An empty value selects the usual names.
struct TableOptions {
  std::string image_column;
  std::vector<std::string> label_columns;
  std::string image_root;           ///< The directory that relative image paths start from.
  std::string label_type = "auto";  ///< "auto", "class", "multi_label" or "numeric".
  std::string label_separator;      ///< The text between the labels of one cell.
};

/// Options that locate the fields in the records of TFRecord and WebDataset shards.
struct RecordOptions {
  std::map<std::string, std::string> keys;  ///< Feature keys by role, overriding the defaults.
  int64_t first_label = 0;                  ///< The stored label value that maps to class 0.
  std::optional<int64_t> shards_per_block;  ///< See `ShardLayout`.
};

/// The options of `open_source`.
struct SourceOptions {
  /// Declares and parses the options that users set in a recipe's `data` section and in Python.
  static SourceOptions parse_options(Options& options);

  std::string format = "auto";  ///< One of `get_source_formats()`.
  /// The training set's class names, when a validation set is opened. Class directories then get their labels
  /// from this list.
  std::vector<std::string> class_names;
  /// The training set's `Source::get_inferred_options`, when another split is opened or a run is restored. A
  /// source uses an option that the user set, else its value in this map, and only else infers it.
  ConfigNode inferred_options;
  std::string text_direction = "auto";  ///< For text: "auto", "ltr" or "rtl".
  std::string alphabet_path;            ///< For text: the path of a character list file, or empty.
  std::string
      listed_characters;        ///< For text: the alphabet, if the option lists it instead of naming a file.
  std::string split = "train";  ///< "train", "val" or "test", if the path has several splits.
  /// The targets that the task requires. They disambiguate a layout that can be read in several ways.
  TargetFields required_fields;
  PixelOptions pixels;
  MaskOptions masks;
  TableOptions tables;
  RecordOptions records;
  std::string annotations_path;  ///< For boxes: the label directory or the COCO file, or empty.
  std::string class_names_path;  ///< The path of a class list, or empty.
  std::vector<std::string>
      listed_class_names;  ///< The classes, if `names` lists them instead of naming a file.
};

/// Parses the options of a source that is opened without a recipe. They include the options that a task would
/// otherwise determine. Throws InputError.
SourceOptions parse_source_options(const ConfigNode& config);

}  // namespace headrace
