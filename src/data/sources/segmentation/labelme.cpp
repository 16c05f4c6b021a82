// Converts LabelMe's JSON files, one per image, to a segmentation dataset.

#include <cmath>
#include <map>
#include <nlohmann/json.hpp>
#include <unordered_map>

#include "core/error.hpp"
#include "core/parallel_for.hpp"
#include "core/system_resources.hpp"
#include "core/text/line_reader.hpp"
#include "core/text/strings.hpp"
#include "data/sources/common/error_collector.hpp"
#include "data/sources/segmentation/color_map.hpp"
#include "data/sources/segmentation/shape_source.hpp"
#include "image/annotation.hpp"

namespace headrace {
namespace {

namespace fs = std::filesystem;
using JsonValue = nlohmann::json;

// A file usually embeds its image, in Base64.
constexpr size_t max_file_bytes = size_t{128} << 20;
constexpr int max_probed_file_count = 4;

struct LabelMeFile {
  bool has_shape_list = false;  // False for any other JSON file.
  std::string image_path;
  Size size;
  ShapeTable table;
  std::vector<std::string> class_names;  // One per shape.
  std::string error;
};

const JsonValue& get_member(const JsonValue& object, const char* key) {
  static const JsonValue null_value;
  return object.contains(key) ? object[key] : null_value;
}

std::string get_string(const JsonValue& object, const char* key) {
  const JsonValue& value = get_member(object, key);
  return value.is_string() ? value.get<std::string>() : "";
}

int get_dimension(const JsonValue& object, const char* key) {
  const JsonValue& value = get_member(object, key);
  return value.is_number() ? static_cast<int>(std::clamp(value.get<double>(), 0.0, max_shape_coordinate)) : 0;
}

std::vector<double> parse_points(const JsonValue& points) {
  std::vector<double> coordinates;
  for (size_t i = 0; points.is_array() && i < points.size(); ++i) {
    const JsonValue& point = points[i];
    if (!point.is_array() || point.size() != 2 || !point[0].is_number() || !point[1].is_number())
      fail_input("a point is not two numbers; write [x, y] in pixels");
    coordinates.insert(coordinates.end(), {point[0].get<double>(), point[1].get<double>()});
  }
  return coordinates;
}

void add_shape(const JsonValue& shape, LabelMeFile& file) {
  const std::string type = get_string(shape, "shape_type");
  const std::vector<double> points = parse_points(get_member(shape, "points"));
  const std::string name(trim_text(get_string(shape, "label")));
  if (name.empty() || !is_utf8(name))
    fail_input("its `label` is empty or not UTF-8; write the name of its class");
  if (type == "rectangle" && points.size() == 4) {
    file.table.add_shape(ShapeKind::polygon, std::array{points[0], points[1], points[2], points[1], points[2],
                                                        points[3], points[0], points[3]});
  } else if (type == "circle" && points.size() == 4) {
    const double radius = std::hypot(points[2] - points[0], points[3] - points[1]);
    file.table.add_shape(ShapeKind::ellipse, std::array{points[0] - radius, points[1] - radius,
                                                        points[0] + radius, points[1] + radius});
  } else if ((type.empty() || type == "polygon" || type == "rectangle" || type == "oriented_rectangle") &&
             points.size() >= 6) {
    file.table.add_shape(ShapeKind::polygon, points);
  } else {
    fail_input(
        "it is a {:.50} with {} points; use polygons with 3 or more points, rectangles or circles, or export "
        "the labels as PNG masks",
        type.empty() ? "polygon" : type, points.size() / 2);
  }
  file.class_names.push_back(name);
}

LabelMeFile parse_labelme_file(const fs::path& path) {
  const TextFile text_file(path);
  if (text_file.text().size() > max_file_bytes)
    fail_input("{} is over the limit of {} bytes for a LabelMe file; save it without image data",
               path.string(), max_file_bytes);
  JsonValue document;
  try {
    document = JsonValue::parse(text_file.text());
  } catch (const JsonValue::exception& error) {
    fail_input("{}: this is not valid JSON ({:.200}); save the labels again", path.string(), error.what());
  }
  const JsonValue& shapes = get_member(document, "shapes");
  LabelMeFile file{shapes.is_array(),
                   get_string(document, "imagePath"),
                   {get_dimension(document, "imageWidth"), get_dimension(document, "imageHeight")}};
  std::ranges::replace(file.image_path, '\\', '/');
  for (size_t i = 0; shapes.is_array() && i < shapes.size(); ++i) {
    try {
      add_shape(shapes[i], file);
    } catch (const InputError& error) {
      fail_input("{}: shapes[{}]: {}", path.string(), i, error.what());
    }
  }
  return file;
}

// Returns the listed names, or else the sorted names of the shapes, after the background.
std::vector<std::string> collect_class_names(const fs::path& directory,
                                             const std::vector<LabelMeFile>& files) {
  std::vector<std::string> names =
      find_class_names(directory, {"labels.txt", "classes.txt", "class_names.txt"});
  if (names.empty()) {
    for (const LabelMeFile& file : files)
      names.insert(names.end(), file.class_names.begin(), file.class_names.end());
    std::ranges::sort(names);
    names.erase(std::ranges::unique(names).begin(), names.end());
  }
  std::erase_if(names,
                [](const std::string& name) { return is_background_name(name) || name == "__ignore__"; });
  names.insert(names.begin(), "background");
  return names;
}

// Finds the image of each label file. Files are often renamed or moved without updating `imagePath`, so an
// image with the same stem takes precedence.
class ImageFinder {
 public:
  ImageFinder(fs::path root, const StringTable& files) : root_(std::move(root)) {
    for (int64_t i = 0; i < files.size(); ++i) {
      if (!has_image_extension(files[i])) continue;
      ++image_count_;
      image_by_stem_.emplace(strip_extension(files[i]), files[i]);
    }
  }

  // Returns an empty path if there is no image.
  fs::path find_image(std::string_view label_path, const std::string& declared_path) const {
    const std::string stem(strip_extension(label_path));
    for (const std::string& candidate : {stem, "images/" + stem.substr(stem.find('/') + 1)}) {
      if (const auto image = image_by_stem_.find(candidate); image != image_by_stem_.end())
        return root_ / image->second;
    }
    const fs::path path = (root_ / label_path).parent_path() / declared_path;
    std::error_code error;
    return fs::is_regular_file(path, error) ? path.lexically_normal() : fs::path();
  }
  int64_t get_image_count() const { return image_count_; }

 private:
  fs::path root_;
  std::unordered_map<std::string_view, std::string_view> image_by_stem_;
  int64_t image_count_ = 0;
};

}  // namespace

bool is_labelme_directory(const fs::path& path) {
  for (const char* subdirectory : {"", "annotations", "labels", "json", "images"}) {
    if (!fs::is_directory(path / subdirectory)) continue;
    int probed_count = 0;
    for (const std::string& name : list_directory(path / subdirectory).files) {
      if (!has_extension(name, "json") || ++probed_count > max_probed_file_count) continue;
      const TextFile file(path / subdirectory / name);
      // LabelMe writes only its version and the image's flags before the shapes.
      if (file.text().substr(0, max_line_bytes).find("\"shapes\"") != std::string_view::npos) return true;
    }
  }
  return false;
}

SourcePtr open_labelme_masks(const fs::path& path, const SourceOptions& options) {
  const fs::path root = fs::absolute(path);
  const StringTable paths = list_files_recursively(root);
  std::vector<LabelMeFile> files(paths.size());
  parallel_for(paths.size(), get_usable_core_count(), [&](int /*worker_index*/, int64_t i) {
    try {
      if (has_extension(paths[i], "json")) files[i] = parse_labelme_file(root / paths[i]);
    } catch (const InputError& error) {
      files[i].error = error.what();
    }
  });

  ShapeAnnotations annotations{.location = path, .class_names = collect_class_names(root, files)};
  std::map<std::string_view, uint16_t> label_by_name{{"__ignore__", wide_ignore_label}};
  for (size_t label = 0; label < annotations.class_names.size(); ++label)
    label_by_name.emplace(annotations.class_names[label], label);
  const ImageFinder image_finder(root, paths);
  ErrorCollector errors;
  for (int64_t i = 0; i < paths.size(); ++i) {
    const LabelMeFile& file = files[i];
    if (!file.error.empty()) errors.add(file.error);
    if (!file.has_shape_list) continue;
    const fs::path image_path = image_finder.find_image(paths[i], file.image_path);
    if (image_path.empty()) {
      errors.add(fmt::format("{} has no image; put {:.200} next to it", (root / paths[i]).string(),
                             file.image_path));
      continue;
    }
    for (size_t shape_index = 0; shape_index < file.class_names.size(); ++shape_index) {
      const std::string& name = file.class_names[shape_index];
      const auto entry = label_by_name.find(is_background_name(name) ? "background" : name);
      if (entry == label_by_name.end()) {
        errors.add(fmt::format("{} has the label '{:.200}', which the class list lacks; add it there",
                               (root / paths[i]).string(), name));
        continue;
      }
      Shape& shape = annotations.table.shapes.emplace_back(file.table.shapes[shape_index]);
      shape.label = entry->second;
      shape.value_offset += annotations.table.values.size();
    }
    std::ranges::copy(file.table.values, std::back_inserter(annotations.table.values));
    annotations.finish_image(image_path.native(), file.size);
  }
  errors.throw_unless_validating();
  if (annotations.image_paths.size() == 0)
    fail_input("{} contains no LabelMe file with an image; add some", path.string());
  if (const int64_t unlabeled_count = image_finder.get_image_count() - annotations.image_paths.size();
      unlabeled_count > 0)
    annotations.warnings.push_back(fmt::format("{} of {} images have no LabelMe file, and are ignored",
                                               unlabeled_count, image_finder.get_image_count()));
  return make_shape_source(std::move(annotations), options);
}

}  // namespace headrace
