// Reads the metadata files of a YOLO dataset: data.yaml, image lists and class lists.

#include <map>
#include <optional>
#include <set>
#include <utility>

#include "core/error.hpp"
#include "core/options.hpp"
#include "core/text/line_reader.hpp"
#include "core/text/strings.hpp"
#include "data/sources/common/class_labels.hpp"
#include "data/sources/common/split_names.hpp"
#include "data/sources/detection/annotation_formats.hpp"

namespace headrace {
namespace {

namespace fs = std::filesystem;

constexpr std::array class_list_file_names{"classes.txt",   "Classes.txt", "classes.TXT",     "CLASSES.TXT",
                                           "classes.names", "obj.names",   "_darknet.labels", "_classes.txt",
                                           "labels.txt",    "data.yaml",   "dataset.yaml"};

// Returns null if `key` is absent or has no value.
const ConfigNode* find_value(const ConfigNode& yaml, std::string_view key) {
  const ConfigNode* value = yaml.find(key);
  const bool is_absent = value == nullptr || (value->text.empty() && value->items.empty());
  return is_absent ? nullptr : value;
}

ConfigNode load_yaml(const fs::path& path) { return parse_yaml(TextFile(path).text(), path.string()); }

fs::path normalize_separators(std::string_view text) {
  std::string path(text);
  std::ranges::replace(path, '\\', '/');
  return path;
}

struct ResolvedPath {
  fs::path path;  // Empty if nothing was found.
  // Set if `path` is not the path as written: the leading components that were removed to find it.
  std::optional<fs::path> removed_prefix;
};

// Returns the normalized path, or an empty one if it does not exist.
fs::path resolve_path(const fs::path& path) {
  std::error_code error;
  fs::path normalized_path = (path / "").lexically_normal().parent_path();
  // Symbolic links are not resolved, since labels are located by path name, unless ".." leads out of a link.
  return fs::equivalent(normalized_path, path, error) ? normalized_path : fs::canonical(path, error);
}

// Looks for `written_path` under `root`. Datasets move between hosts, so a path that does not exist is
// retried under `directory`, with successively more leading components removed.
ResolvedPath locate_path(const fs::path& written_path, const fs::path& root, const fs::path& directory) {
  if (fs::path path = resolve_path(root / written_path); !path.empty()) return {std::move(path)};
  if (fs::path path = resolve_path(directory / written_path); !path.empty())
    return {std::move(path), fs::path()};
  fs::path prefix;
  bool has_removed_name = false;
  for (auto removed_component = written_path.begin(); removed_component != written_path.end();
       ++removed_component) {
    prefix /= *removed_component;
    has_removed_name = has_removed_name || (*removed_component != ".." && *removed_component != ".");
    fs::path remainder;
    for (auto component = std::next(removed_component);
         component != written_path.end() && !component->empty(); ++component)
      remainder /= *component;
    // Without the component that distinguishes the splits, all of them would resolve to the same directory.
    if (remainder.empty() || (has_removed_name && remainder == "images")) break;
    if (fs::path path = resolve_path(directory / remainder); !path.empty()) return {std::move(path), prefix};
  }
  return {};
}

std::string describe_relocation(const fs::path& expected_path, const fs::path& actual_path) {
  return fmt::format("{} does not exist, so {} is read", expected_path.lexically_normal().string(),
                     actual_path.string());
}

int64_t parse_bounded_integer(const ConfigNode& value, std::string_view text, std::string_view description) {
  const auto number = parse_integer(text);
  if (!number || *number < 0 || *number >= max_class_count)
    fail_input("{}{} is '{:.40}'; use an integer from 0 to {}", format_location(value), description, text,
               max_class_count - 1);
  return *number;
}

std::vector<std::string> read_lines(const fs::path& path) {
  std::vector<std::string> names;
  LineReader lines(path);
  for (std::string_view line = lines.read_line(); !line.empty(); line = lines.read_line())
    names.emplace_back(line);
  return names;
}

std::vector<std::string> parse_class_names(const ConfigNode& names, const fs::path& directory) {
  if (names.kind == ConfigNode::Kind::scalar) {
    const ResolvedPath class_list = locate_path(normalize_separators(names.text), directory, directory);
    if (!class_list.path.empty()) return read_lines(class_list.path);
    fail_input("{}names is '{}'; use a list, such as [cat, dog]", format_location(names), names.text);
  }
  std::map<int64_t, std::string> name_by_label;
  for (size_t i = 0; i < names.items.size(); ++i) {
    const ConfigNode& name = names.items[i];
    if (!name.items.empty())
      fail_input("{}a class is named {}; use a string", format_location(name), to_inline_yaml(name));
    const int64_t label =
        names.keys.empty() ? i : parse_bounded_integer(name, names.keys[i], "a class index");
    name_by_label[label] = name.kind == ConfigNode::Kind::null ? "null" : name.text;
  }
  std::vector<std::string> class_names = make_numeric_class_names(std::array{name_by_label.rbegin()->first});
  for (auto& [label, name] : name_by_label) class_names[label] = std::move(name);
  return class_names;
}

YoloClasses parse_classes(const ConfigNode& yaml, const fs::path& path) {
  YoloClasses classes{.origin = path};
  const ConfigNode* names = find_value(yaml, "names");
  if (names != nullptr) classes.names = parse_class_names(*names, path.parent_path());
  if (const ConfigNode* count_node = find_value(yaml, "nc")) {
    const int64_t class_count = parse_bounded_integer(*count_node, count_node->text, "nc");
    if (names == nullptr) classes.names = make_numeric_class_names(std::array{class_count - 1});
    if (class_count != std::ssize(classes.names))
      fail_input("{}nc is {}, but there are {} names; set nc to the number of names",
                 format_location(*count_node), class_count, classes.names.size());
  }
  if (const ConfigNode* shape = find_value(yaml, "kpt_shape")) {
    if (shape->items.size() != 2)
      fail_input("{}kpt_shape is {}; use [keypoint count, 2 or 3], such as [17, 3]", format_location(*shape),
                 to_inline_yaml(*shape));
    classes.line_format.keypoint_value_count = 1;
    for (const ConfigNode& dimension : shape->items)
      classes.line_format.keypoint_value_count *=
          parse_bounded_integer(dimension, dimension.text, "kpt_shape");
  }
  if (const ConfigNode* task = find_value(yaml, "task"))
    classes.line_format.has_polygons = task->text == "segment" || task->text == "obb";
  return classes;
}

const ConfigNode* find_split_entry(const ConfigNode& yaml, std::string_view split) {
  for (const std::string& key : get_split_aliases(split)) {
    if (const ConfigNode* entry = find_value(yaml, key)) return entry;
  }
  return nullptr;
}

// Returns whether any directory of the list was relocated.
bool read_image_list(const fs::path& list_path, const fs::path& root, SplitImages& images) {
  const int64_t initial_count = images.paths.size();
  std::map<fs::path, fs::path> directories;
  bool is_relocated = false;
  LineReader lines(list_path, " \t\"");
  for (std::string_view line = lines.read_line(); !line.empty(); line = lines.read_line()) {
    if (line.starts_with('#')) continue;
    if (!has_image_extension(line))
      fail_input("{}: '{:.200}' is not an image file; write one image's path on each line",
                 lines.get_location(), line);
    const fs::path image_path = normalize_separators(line);
    const auto [entry, inserted] = directories.try_emplace(image_path.parent_path());
    auto& [written_path, directory] = *entry;
    if (inserted) {
      // A path as written, relative to either base, takes precedence over a relocated one.
      ResolvedPath resolved_path =
          locate_path(written_path, list_path.parent_path(), list_path.parent_path());
      if (resolved_path.path.empty() || resolved_path.removed_prefix) {
        ResolvedPath resolved_from_root = locate_path(written_path, root, root);
        if (!resolved_from_root.path.empty() &&
            (resolved_path.path.empty() || !resolved_from_root.removed_prefix))
          resolved_path = std::move(resolved_from_root);
      }
      if (resolved_path.path.empty())
        fail_input("{}: {} does not exist; check the path", lines.get_location(), line);
      if (resolved_path.removed_prefix && !std::exchange(is_relocated, true))
        images.warnings.push_back(
            describe_relocation(list_path.parent_path() / written_path, resolved_path.path));
      directory = resolved_path.path;
    }
    images.paths.add((directory / image_path.filename()).native());
  }
  if (images.paths.size() == initial_count)
    fail_input("{} lists no images; write a path on each line", list_path.string());
  images.has_complete_directories = false;
  return is_relocated;
}

// One path of a split in a data.yaml.
struct SplitPath {
  std::string_view split;
  ConfigNode item;
  fs::path expected_path;  // The path as written, joined to the file's `path` key.
  ResolvedPath resolved_path;
  bool is_roboflow_path = false;
};

std::vector<SplitPath> locate_splits(const ConfigNode& yaml, const fs::path& directory,
                                     const fs::path& root) {
  std::vector<SplitPath> paths;
  for (const std::string_view split : {"train", "val", "test"}) {
    const ConfigNode* entry = find_split_entry(yaml, split);
    if (entry == nullptr) continue;
    for (const ConfigNode& item :
         entry->kind == ConfigNode::Kind::list ? entry->items : std::vector{*entry}) {
      SplitPath& path = paths.emplace_back(SplitPath{split, item, root / normalize_separators(item.text)});
      if (item.text.empty()) continue;
      // Roboflow's "../" paths refer to a sibling of the file, even if another export is one level up.
      if (yaml.find("roboflow") != nullptr && item.text.starts_with("../"))
        path.resolved_path.path = resolve_path(directory / normalize_separators(item.text.substr(3)));
      path.is_roboflow_path = !path.resolved_path.path.empty();
      if (!path.is_roboflow_path)
        path.resolved_path = locate_path(normalize_separators(item.text), root, directory);
    }
  }
  return paths;
}

// All paths of a dataset move together. If only some need relocation, the relocated path points to other
// data.
void check_relocation(const SplitPath& path, const std::vector<SplitPath>& paths) {
  for (const SplitPath& other : paths) {
    if (other.resolved_path.path.empty() || other.is_roboflow_path ||
        other.resolved_path.removed_prefix == path.resolved_path.removed_prefix)
      continue;
    fail_input("{}{} is {}, and {} does not exist; correct the path, for example to {} if that is the {} set",
               format_location(path.item), path.split, path.item.text,
               path.expected_path.lexically_normal().string(), path.resolved_path.path.string(), path.split);
  }
}

// Adds the images of one path, and returns whether it or any of them was relocated.
bool add_split_path(const SplitPath& path, const fs::path& root, SplitImages& images) {
  bool is_relocated = path.resolved_path.removed_prefix.has_value();
  if (is_relocated)
    images.warnings.push_back(describe_relocation(path.expected_path, path.resolved_path.path));
  if (fs::is_directory(path.resolved_path.path)) {
    images.add_directory(path.resolved_path.path);
  } else {
    is_relocated |= read_image_list(path.resolved_path.path, root, images);
  }
  return is_relocated;
}

// Throws if a relocation has made `images`, those of `split`, overlap the training set.
void check_overlap(std::string_view split, const StringTable& images, const std::vector<SplitPath>& paths,
                   const fs::path& root) {
  std::set<std::string_view> image_paths;
  for (int64_t index = 0; index < images.size(); ++index) image_paths.insert(images[index]);
  for (const SplitPath& path : paths) {
    const auto is_named_by_split = [&](const SplitPath& other) {
      return other.split == split && other.item.text == path.item.text;
    };
    if (path.split != "train" || path.resolved_path.path.empty() ||
        std::ranges::any_of(paths, is_named_by_split))
      continue;
    SplitImages training_images;
    add_split_path(path, root, training_images);
    for (int64_t index = 0; index < training_images.paths.size(); ++index) {
      if (!image_paths.contains(training_images.paths[index])) continue;
      fail_input(
          "{}the paths of {} do not exist as written, and relocating them gives the training image {}; "
          "correct the paths",
          format_location(path.item), split, training_images.paths[index]);
    }
  }
}

}  // namespace

bool is_yaml(const fs::path& path) {
  return has_extension(path.native(), "yaml") || has_extension(path.native(), "yml");
}

YoloClasses read_class_list(const fs::path& path) {
  return is_yaml(path) ? parse_classes(load_yaml(path), path) : YoloClasses{read_lines(path), path};
}

fs::path find_class_list_path(const fs::path& directory, const fs::path& search_limit) {
  for (const fs::path& search_directory :
       {directory, directory.parent_path(), directory.parent_path().parent_path()}) {
    if (search_directory != directory &&
        std::ranges::mismatch(search_directory, search_limit).in1 == search_directory.end())
      break;
    for (const char* name : class_list_file_names) {
      if (std::error_code error; fs::is_regular_file(search_directory / name, error))
        return search_directory / name;
    }
  }
  return {};
}

bool is_data_yaml(const fs::path& path) {
  if (!is_yaml(path) || !fs::is_regular_file(path)) return false;
  try {
    const ConfigNode yaml = load_yaml(path);
    return find_value(yaml, "train") != nullptr &&
           (find_value(yaml, "names") != nullptr || find_value(yaml, "nc") != nullptr);
  } catch (const InputError&) {
    return path.stem() == "data";  // Reading the file later reports the error.
  }
}

void add_listed_images(const fs::path& list_path, const fs::path& root, SplitImages& images) {
  read_image_list(list_path, root, images);
}

DataYaml read_data_yaml(const fs::path& path, std::string_view split) {
  const ConfigNode yaml = load_yaml(path);
  if (find_split_entry(yaml, split) == nullptr)
    fail_input("{} has no `{}`; add a line such as `{}: images/{}`", path.string(), split, split, split);
  DataYaml data{.classes = parse_classes(yaml, path)};
  for (const char* held_out_split : {"val", "test"}) {
    if (find_split_entry(yaml, held_out_split) != nullptr) data.splits.emplace_back(held_out_split);
  }

  const fs::path directory = path.parent_path();
  if (const ConfigNode* names = find_value(yaml, "names");
      names != nullptr && names->kind == ConfigNode::Kind::scalar) {
    const fs::path written_path = normalize_separators(names->text);
    if (const ResolvedPath class_list = locate_path(written_path, directory, directory);
        class_list.removed_prefix)
      data.images.warnings.push_back(describe_relocation(directory / written_path, class_list.path));
  }

  const ConfigNode* root_node = find_value(yaml, "path");
  const fs::path root = root_node != nullptr ? directory / normalize_separators(root_node->text) : directory;
  const std::vector<SplitPath> paths = locate_splits(yaml, directory, root);
  bool is_relocated = false;
  for (const SplitPath& entry : paths) {
    if (entry.split != split) continue;
    const ConfigNode& item = entry.item;
    if (item.text.empty())
      fail_input("{}{} is {}; use a path, or a list of paths", format_location(item), split,
                 to_inline_yaml(item));
    if (entry.resolved_path.path.empty()) {
      fail_input(
          "{}{} is {}, and {} does not exist; correct the path{}", format_location(item), split, item.text,
          entry.expected_path.lexically_normal().string(),
          find_value(yaml, "download") != nullptr ? ", or download the data: `download` is never run" : "");
    }
    if (entry.resolved_path.removed_prefix) check_relocation(entry, paths);
    is_relocated |= add_split_path(entry, root, data.images);
  }
  if (is_relocated && split != "train") check_overlap(split, data.images.paths, paths, root);
  return data;
}

}  // namespace headrace
