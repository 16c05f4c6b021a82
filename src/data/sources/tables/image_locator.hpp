#pragma once

#include "data/sources/source.hpp"
#include "data/sources/source_options.hpp"
#include "data/sources/tables/table.hpp"

namespace headrace::tables {

/// Finds the image files that a column of paths or ids refers to. It accesses the files of a few rows only.
/// Its methods throw InputError.
class ImageLocator {
 public:
  /// Selects the directory that has the images of the sampled rows: `image_root` or the table's directory, or
  /// else one of their subdirectories.
  ImageLocator(const Table& table, size_t column, const TableOptions& options);

  bool has_found_images() const { return has_found_images_; }
  /// Returns whether the path or id in `cell` refers to an existing file.
  bool has_image(std::string_view cell) const;

  /// Removes the comment rows, and the rows whose cell cannot be an image, which become errors of `table`.
  void remove_rows_without_images(Table& table) const;
  /// Returns the source of the images of all rows. `labels` is empty, or has one label for each row.
  SourcePtr make_source(const Table& table, std::vector<int64_t> labels,
                        std::vector<std::string> class_names) const;

 private:
  size_t column_;
  std::filesystem::path root_;
  std::string extension_;  // The extension of the first sampled id that was found, with its period.
  bool has_found_images_ = false;
  bool has_ids_ = false;  // Whether most cells lack an extension.
};

}  // namespace headrace::tables
