#include "data/sources/detection/coco_parser.hpp"

#include <rapidjson/error/en.h>
#include <rapidjson/filereadstream.h>
#include <rapidjson/reader.h>

#include <charconv>
#include <cmath>
#include <memory>
#include <unordered_map>

#include "data/sources/common/error_collector.hpp"
#include "data/sources/detection/box_sanitizer.hpp"
#include "data/sources/segmentation/coco_segmentation.hpp"

namespace headrace {
namespace {

constexpr int max_depth = 64;
constexpr double max_coordinate = 1e9;

// The nesting depths of a section's entries and of their field values.
constexpr int entry_depth = 2;
constexpr int field_depth = 3;

enum class CocoSection { other, images, annotations, categories };
enum class CocoField {
  other,
  id,
  image_id,
  category_id,
  file_name,
  coco_url,
  name,
  width,
  height,
  bbox,
  segmentation,
  iscrowd,
  attributes,
  rotation  // A member of `attributes`.
};

constexpr auto field_names =
    std::to_array<std::string_view>({"", "id", "image_id", "category_id", "file_name", "coco_url", "name",
                                     "width", "height", "bbox", "segmentation", "iscrowd", "attributes"});
constexpr auto section_names = std::to_array<std::string_view>({"", "images", "annotations", "categories"});

template <class Enum, size_t Count>
Enum parse_enum(const std::array<std::string_view, Count>& names, std::string_view name) {
  return static_cast<Enum>((std::ranges::find(names, name) - names.begin()) % Count);
}

// The parsed fields of one image, annotation or category.
struct CocoEntry {
  size_t offset = 0;
  std::optional<int64_t> id;
  ImageId native_id;
  std::optional<int64_t> image_id;
  std::optional<int64_t> category_id;
  std::string name;
  Size size;
  bool is_crowd = false;
  std::array<double, 4> bbox{};
  size_t bbox_value_count = 0;
  double rotation_degrees = 0;
  bool has_run_length_mask = false;
};

// The methods in PascalCase are RapidJSON's SAX callbacks.
class CocoSaxHandler : public rapidjson::BaseReaderHandler<rapidjson::UTF8<>, CocoSaxHandler> {
 public:
  CocoSaxHandler(const std::filesystem::path& path, const rapidjson::FileReadStream& stream,
                 bool reads_shapes)
      : locator_(path), stream_(stream), reads_shapes_(reads_shapes) {}

  // NOLINTBEGIN(bugprone-derived-method-shadowing-base-method)
  bool StartObject() {
    if (depth_ == entry_depth) {
      entry_ = {.offset = stream_.Tell() - 1};
      polygon_text_.clear();
      segmentation_.clear();
    }
    if (depth_ == field_depth) is_in_attributes_ = field_ == CocoField::attributes;
    if (field_ == CocoField::segmentation) entry_.has_run_length_mask = true;
    // The numbers of a run-length encoded mask are not polygon points.
    if (depth_ >= field_depth) field_ = CocoField::other;
    return enter_container();
  }
  bool EndObject(rapidjson::SizeType /*member_count*/) {
    if (--depth_ == entry_depth && section_ != CocoSection::other) errors_.try_call([&] { store_entry(); });
    return true;
  }
  bool StartArray() {
    if (depth_ == 0) {
      fail_input(
          "{}: this is a list, such as detection results or Label Studio tasks; pass a COCO file, with "
          "`images`, `annotations` and `categories`",
          locator_.format_location(0));
    }
    return enter_container();
  }
  bool EndArray(rapidjson::SizeType /*element_count*/) {
    if (is_in_shapes_) segmentation_.end_array();
    --depth_;
    return true;
  }
  bool Key(const char* text, rapidjson::SizeType length, bool /*copy*/) {
    if (depth_ == 1) section_ = parse_enum<CocoSection>(section_names, {text, length});
    field_ = depth_ == field_depth ? parse_enum<CocoField>(field_names, {text, length}) : CocoField::other;
    if (depth_ <= field_depth) is_in_shapes_ = reads_shapes_ && field_ == CocoField::segmentation;
    if (depth_ > field_depth && is_in_shapes_) segmentation_.add_key({text, length});
    if (depth_ == field_depth) is_in_attributes_ = false;
    if (depth_ == field_depth + 1 && is_in_attributes_ && std::string_view(text, length) == "rotation")
      field_ = CocoField::rotation;
    return true;
  }

  bool Bool(bool value) { return handle_value(value ? "1" : "0"); }
  // Numbers arrive as text, so only the required ones are converted.
  bool RawNumber(const char* text, rapidjson::SizeType length, bool /*copy*/) {
    return handle_value({text, length});
  }
  bool String(const char* text, rapidjson::SizeType length, bool /*copy*/) {
    return handle_value({text, length}, /*is_quoted=*/true);
  }
  // NOLINTEND(bugprone-derived-method-shadowing-base-method)

  CocoFile release_file() {
    errors_.throw_unless_validating();
    return std::move(file_);
  }
  std::string format_location(size_t offset) { return locator_.format_location(offset); }

 private:
  bool enter_container() {
    if (++depth_ > max_depth)
      fail_input("{}: the JSON is nested over {} levels deep", format_location(stream_.Tell()), max_depth);
    return true;
  }

  bool handle_value(std::string_view value, bool is_quoted = false) {
    if (is_in_shapes_) {
      segmentation_.add_value(value, is_quoted);
      return true;
    }
    const auto parse_dimension = [&] {
      const double dimension = parse_number(value).value_or(0);
      return dimension > 0 && dimension < max_coordinate ? static_cast<int>(dimension) : 0;
    };
    switch (field_) {
      case CocoField::other:
      case CocoField::attributes:
        break;
      case CocoField::rotation:
        // A value that is not a number is a user-defined attribute of the same name.
        entry_.rotation_degrees = parse_number(value).value_or(0);
        break;
      case CocoField::id:
        if (section_ != CocoSection::annotations) store_id(value, is_quoted);
        break;
      case CocoField::image_id:
        entry_.image_id = parse_id(value);
        break;
      case CocoField::category_id:
        entry_.category_id = parse_id(value);
        break;
      case CocoField::file_name:
      case CocoField::name:
        if ((field_ == CocoField::name) == (section_ == CocoSection::categories))
          entry_.name = trim_text(value.substr(0, value.find('\0')));
        break;
      case CocoField::coco_url:
        // LVIS identifies an image only by its URL, which ends with its directory and file name.
        if (entry_.name.empty()) entry_.name = value.substr(value.rfind('/', value.rfind('/') - 1) + 1);
        break;
      case CocoField::width:
        entry_.size.width = parse_dimension();
        break;
      case CocoField::height:
        entry_.size.height = parse_dimension();
        break;
      case CocoField::bbox:
        entry_.bbox[entry_.bbox_value_count++ % 4] = parse_number(value).value_or(NAN);
        break;
      case CocoField::segmentation:
        polygon_text_.append(value).push_back(' ');
        break;
      case CocoField::iscrowd:
        entry_.is_crowd = value == "true" || value == "True" || parse_number(value).value_or(0) != 0;
    }
    return true;
  }

  static std::optional<int64_t> parse_numeric_id(std::string_view value) {
    int64_t number = 0;
    const auto [end, error] = std::from_chars(value.begin(), value.end(), number);
    const std::string_view suffix(end, value.end());
    return error == std::errc() && (suffix.empty() || suffix == ".0") ? std::optional(number) : std::nullopt;
  }

  // Converters write IDs as floats, as strings and as file names.
  int64_t parse_id(std::string_view value) {
    if (const auto number = parse_numeric_id(value); number && *number < CocoFile::first_text_id)
      return *number;
    const auto [entry, inserted] = text_ids_.try_emplace(std::string(value), text_ids_.size());
    if (inserted) file_.text_ids.emplace_back(value);
    return CocoFile::first_text_id + entry->second;
  }

  void store_id(std::string_view value, bool is_quoted) {
    entry_.id = parse_id(value);
    const auto number = parse_numeric_id(value);
    if (!is_utf8(value))
      fail_input("{}: this `id` is not UTF-8; save the file as UTF-8", format_location(entry_.offset));
    entry_.native_id = number && !is_quoted ? ImageId(*number) : ImageId(std::string(value));
  }

  void require_field(bool is_present, std::string_view field) {
    if (is_present) return;
    fail_input("{}: this entry of `{}` has no `{}`; add it", format_location(entry_.offset),
               section_names[static_cast<int>(section_)], field);
  }

  BoundsAccumulator compute_entry_bounds() {
    BoundsAccumulator bounds;
    if (entry_.bbox_value_count > 0) {
      const auto is_valid_coordinate = [](double value) { return std::abs(value) <= max_coordinate; };
      if (entry_.bbox_value_count != 4 || !std::ranges::all_of(entry_.bbox, is_valid_coordinate))
        fail_input("{}: this `bbox` is not four numbers; write [x, y, width, height] in pixels",
                   format_location(entry_.offset));
      const auto [x, y, width, height] = entry_.bbox;
      bounds.add_point(x, y);
      bounds.add_point(x + width, y + height);
      return bounds;
    }
    std::string_view remaining_text = polygon_text_;
    const auto read_coordinate = [&] {
      const std::string_view token = remaining_text.substr(0, remaining_text.find(' '));
      remaining_text.remove_prefix(std::min(token.size() + 1, remaining_text.size()));
      const auto number = parse_number(token);
      if (number && std::abs(*number) <= max_coordinate) return *number;
      fail_input("{}: this `segmentation` is not pairs of numbers; add a `bbox`",
                 format_location(entry_.offset));
    };
    while (!remaining_text.empty()) {
      const double x = read_coordinate();
      bounds.add_point(x, read_coordinate());
    }
    require_field(bounds.has_points(), "bbox");
    return bounds;
  }

  void store_shapes() {
    try {
      segmentation_.store_shapes(file_.shape_table);
    } catch (const InputError& error) {
      file_.shape_table.shapes.resize(file_.shape_offsets.back());
      fail_input("{}: {}", format_location(entry_.offset), error.what());
    }
    file_.shape_offsets.push_back(file_.shape_table.shapes.size());
  }

  void store_entry() {
    if (section_ == CocoSection::annotations) {
      require_field(entry_.image_id.has_value(), "image_id");
      require_field(entry_.category_id.has_value(), "category_id");
      if (reads_shapes_) store_shapes();
      Box box = reads_shapes_ ? Box() : compute_entry_bounds().box;
      // The `bbox` of a polygon or a mask already encloses the rotated shape.
      if (polygon_text_.empty() && !entry_.has_run_length_mask)
        box = enclose_rotated_box(box, entry_.rotation_degrees);
      box.label = *entry_.category_id;
      box.is_crowd = entry_.is_crowd;
      file_.annotations.push_back({*entry_.image_id, entry_.offset, box});
      return;
    }
    require_field(entry_.id.has_value(), "id");
    if (section_ == CocoSection::images) {
      require_field(!entry_.name.empty(), "file_name");
      file_.images.push_back({*entry_.id, std::move(entry_.name), entry_.size, std::move(entry_.native_id)});
    } else {
      if (!is_utf8(entry_.name))
        fail_input("{}: this name is not UTF-8; save the file as UTF-8", format_location(entry_.offset));
      file_.categories.push_back(
          {*entry_.id, entry_.name.empty() ? file_.format_id(*entry_.id) : entry_.name});
    }
  }

  JsonLocator locator_;
  const rapidjson::FileReadStream& stream_;
  bool reads_shapes_;
  bool is_in_shapes_ = false;
  CocoSegmentationReader segmentation_;
  int depth_ = 0;
  CocoSection section_ = CocoSection::other;
  CocoField field_ = CocoField::other;
  bool is_in_attributes_ = false;
  CocoEntry entry_;
  std::string polygon_text_;  // The entry's polygon coordinates, each followed by a space.
  std::unordered_map<std::string, int64_t> text_ids_;
  CocoFile file_;
  ErrorCollector errors_;
};

}  // namespace

std::string JsonLocator::format_location(size_t offset) {
  if (!file_) file_.emplace(path_);
  for (const std::string_view text = file_->text().substr(0, offset); scanned_bytes_ < text.size();
       ++scanned_bytes_) {
    if (text[scanned_bytes_] != '\n') continue;
    ++line_number_;
    line_start_offset_ = scanned_bytes_ + 1;
  }
  return fmt::format("{}:{}:{}", path_.string(), line_number_, scanned_bytes_ - line_start_offset_ + 1);
}

CocoFile parse_coco(const std::filesystem::path& path, bool reads_shapes) {
  const TextFile text_file(path);
  const std::string_view text = text_file.text();
  if (text.empty()) fail_input("{} is empty; export the labels again", path.string());
  // Streaming an untranscoded file from disk keeps its pages out of this process's resident memory.
  const std::unique_ptr<FILE, int (*)(FILE*)> file(
      text.size() == std::filesystem::file_size(path)
          ? std::fopen(path.c_str(), "rbe")
          : fmemopen(const_cast<char*>(text.data()), text.size(), "r"),
      std::fclose);
  if (!file) fail_input("{} cannot be read; check the path", path.string());
  std::vector<char> buffer(size_t{1} << 16);
  rapidjson::FileReadStream stream(file.get(), buffer.data(), buffer.size());
  CocoSaxHandler handler(path, stream, reads_shapes);
  // Python's json module writes NaN.
  const rapidjson::ParseResult result =
      rapidjson::Reader()
          .Parse<rapidjson::kParseNumbersAsStringsFlag | rapidjson::kParseNanAndInfFlag |
                 rapidjson::kParseTrailingCommasFlag>(stream, handler);
  if (result.IsError()) {
    const std::string_view reason = result.Offset() >= text.size()
                                        ? "it is truncated"
                                        : trim_text(rapidjson::GetParseError_En(result.Code()), ".");
    fail_input("{}: this is not valid JSON ({}); export the labels again",
               handler.format_location(result.Offset()), reason);
  }
  return handler.release_file();
}

}  // namespace headrace
