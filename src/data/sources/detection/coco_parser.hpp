#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "core/text/line_reader.hpp"
#include "data/sources/segmentation/shapes.hpp"
#include "data/sources/source.hpp"
#include "image/box.hpp"
#include "image/pixels.hpp"

namespace headrace {

/// The contents of a COCO file that detection and segmentation need, in file order.
struct CocoFile {
  struct Image {
    int64_t id = 0;
    std::string file_name;
    Size size;
    ImageId native_id;  ///< The ID as the file writes it: "7" and 7 have the same `id`, but differ here.
  };
  struct Category {
    int64_t id = 0;
    std::string name;
  };
  struct Annotation {
    int64_t image_id = 0;
    size_t byte_offset = 0;  ///< The position in the file, for `JsonLocator`.
    Box box;                 ///< Its label is the category ID. CVAT's rotation is applied.
  };

  std::vector<Image> images;
  std::vector<Category> categories;
  std::vector<Annotation> annotations;
  ShapeTable shape_table;
  /// Each annotation's first index in `shape_table.shapes`, then the total count, if shapes are read.
  std::vector<size_t> shape_offsets{0};
  /// The IDs that are non-numeric strings. The string at index i has the ID `first_text_id + i`.
  std::vector<std::string> text_ids;
  static constexpr int64_t first_text_id = int64_t{1} << 62;

  std::string format_id(int64_t id) const {
    return id >= first_text_id ? text_ids[id - first_text_id] : std::to_string(id);
  }
};

/// Parses a COCO file as a stream. If `reads_shapes` is set, it stores each annotation's `segmentation`
/// instead of its box's coordinates. Throws InputError.
CocoFile parse_coco(const std::filesystem::path& path, bool reads_shapes = false);

/// The indices of a COCO file's categories and images, by ID.
struct CocoIndex {
  std::unordered_map<int64_t, int64_t> category_by_id;
  std::unordered_map<int64_t, int64_t> image_by_id;
};

/// Sorts the categories of `file` by ID, and indexes it. Throws InputError if it has no images, or duplicate
/// IDs.
CocoIndex build_coco_index(CocoFile& file, const std::filesystem::path& json_path);

/// Formats increasing byte offsets in a JSON file as "path:line:column", in a single pass over the file.
class JsonLocator {
 public:
  explicit JsonLocator(std::filesystem::path path) : path_(std::move(path)) {}
  std::string format_location(size_t offset);

 private:
  std::filesystem::path path_;
  std::optional<TextFile> file_;
  size_t scanned_bytes_ = 0;
  size_t line_start_offset_ = 0;
  int64_t line_number_ = 1;
};

}  // namespace headrace
