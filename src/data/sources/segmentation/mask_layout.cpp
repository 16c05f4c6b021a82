#include "data/sources/segmentation/mask_layout.hpp"

#include <unistd.h>

#include <unordered_set>

#include "core/error.hpp"
#include "core/text/strings.hpp"
#include "data/sources/common/directory_scan.hpp"
#include "data/sources/common/split_names.hpp"
#include "data/sources/detection/annotation_files.hpp"
#include "data/sources/segmentation/cityscapes.hpp"

namespace headrace {
namespace {

namespace fs = std::filesystem;
using StringList = std::vector<std::string>;

constexpr std::array split_names{"train", "val", "test"};
// A probe reads this many entries of a directory, and descends this many levels.
constexpr size_t max_peeked_entry_count = 256;
constexpr int max_peeked_depth = 3;

// Returns the entry of `names` that matches the earliest of `candidates`, ignoring case, or an empty string
// if there is none.
std::string find_name(const StringList& names, const StringList& candidates) {
  for (const std::string& candidate : candidates) {
    const std::string lowercase_candidate = to_lower_ascii(candidate);
    for (const std::string& name : names) {
      if (equals_ignoring_case(name, lowercase_candidate)) return name;
    }
  }
  return "";
}

// Returns the splits among `names`. Without "train", "trainval" is the training split, and it contains "val".
SplitEntries find_mask_splits(const StringList& names, bool allows_other_words = true) {
  SplitEntries entries = find_split_entries(names, allows_other_words);
  if (!entries.contains("train") && entries.contains("trainval")) {
    entries.erase("val");
    while (auto node = entries.extract("trainval")) entries.emplace("train", std::move(node.mapped()));
  }
  entries.erase("trainval");
  return entries;
}

// Returns an empty string unless exactly one entry has `split`.
std::string get_unique_entry(const SplitEntries& entries, std::string_view split) {
  return entries.count(split) == 1 ? entries.find(split)->second : "";
}

// Several training directories are read through their parent, which must not contain a held-out split.
void check_unique_training_split(const fs::path& directory, const SplitEntries& entries) {
  if (entries.count("train") < 2 || entries.count("train") == entries.size()) return;
  const auto entry = entries.lower_bound("train");
  fail_input("{} has both {} and {}; merge them into one training directory", directory.string(),
             entry->second, std::next(entry)->second);
}

// Returns the entry of `names` that is a name of `split` followed by the earliest of the lowercase
// `suffixes`.
std::string find_split_entry(const StringList& names, std::string_view split, const StringList& suffixes) {
  for (const std::string& suffix : suffixes) {
    StringList stems;
    for (const std::string& name : names) {
      if (to_lower_ascii(name).ends_with(suffix))
        stems.push_back(name.substr(0, name.size() - suffix.size()));
    }
    const std::string stem = get_unique_entry(find_mask_splits(stems, /*allows_other_words=*/false), split);
    if (!stem.empty()) return find_name(names, {stem + suffix});
  }
  return "";
}

std::string find_image_directory(const StringList& directories) {
  return find_name(directories, {"images", "image", "imgs", "img", "img_dir"});
}

// Returns some files of `directory`, or of its first subdirectory with images, without listing all of them.
// JSON files end the search, since directories next to them hold panoptic or instance ids.
std::vector<fs::path> peek_files(const fs::path& directory, int depth = 0) {
  std::vector<fs::path> files;
  fs::path first_directory;
  std::error_code error;
  size_t entry_count = 0;
  for (fs::directory_iterator entry(directory, error), end;
       !error && entry != end && entry_count++ < max_peeked_entry_count; entry.increment(error)) {
    if (is_hidden_or_system_path(entry->path().filename().native())) continue;
    std::error_code link_error;
    if (!entry->is_directory(link_error)) {
      files.push_back(entry->path());
    } else if (first_directory.empty() || entry->path() < first_directory) {
      first_directory = entry->path();
    }
  }
  const bool is_leaf = first_directory.empty() || depth == max_peeked_depth ||
                       std::ranges::any_of(files, [](const fs::path& file) {
                         return has_image_extension(file.native()) || has_extension(file.native(), "json");
                       });
  return is_leaf ? files : peek_files(first_directory, depth + 1);
}

bool contains_images(const fs::path& directory) {
  const std::vector<fs::path> files = peek_files(directory);
  const int64_t image_count = std::ranges::count_if(files, [](const fs::path& file) {
    // GIF masks cannot be read, but they identify the layout, so that the error names their format.
    return has_image_extension(file.native()) || has_extension(file.native(), "gif");
  });
  return image_count > 0 && 3 * image_count >= std::ssize(files);
}

// Returns the earliest of `suffixes` that at least `min_fraction` of the image files among `files` have.
std::string find_common_suffix(const std::vector<fs::path>& files, const StringList& suffixes,
                               double min_fraction) {
  StringList stems;
  for (const fs::path& file : files) {
    if (has_image_extension(file.native())) stems.push_back(file.stem());
  }
  for (const std::string& suffix : suffixes) {
    const int64_t match_count =
        std::ranges::count_if(stems, [&](const std::string& stem) { return stem.ends_with(suffix); });
    if (match_count > 0 && match_count >= min_fraction * stems.size()) return suffix;
  }
  return "";
}

// Adds the splits that are subdirectories of both of `base`'s directories. Without any, `base` is the
// training split.
MaskLayout add_split_subdirectories(const MaskSplit& base) {
  MaskLayout layout{base.image_directory, {{"train", base}}};
  const SplitEntries image_splits = find_mask_splits(list_directory(base.image_directory).directories);
  const SplitEntries mask_splits = find_mask_splits(list_directory(base.mask_directory).directories);
  check_unique_training_split(base.image_directory, image_splits);
  layout.has_named_training_split = image_splits.contains("train");
  const bool has_split_masks = mask_splits.contains("train");
  for (const std::string_view name : split_names) {
    const std::string image_name = get_unique_entry(image_splits, name);
    const std::string mask_name = get_unique_entry(mask_splits, name);
    if (image_name.empty() || (has_split_masks && mask_name.empty())) continue;
    MaskSplit& split = layout.splits[std::string(name)] = base;
    split.image_directory /= image_name;
    split.mask_directory /= mask_name;
  }
  if (!layout.has_named_training_split && layout.splits.size() > 1) layout.splits.erase("train");
  return layout;
}

std::optional<MaskLayout> detect_voc(const fs::path& root, const StringList& directories,
                                     const fs::path& list_path) {
  StringList mask_names{"SegmentationClassPNG", "SegmentationClass", "SegmentationClassAug"};
  // The lists that include SBD's images need SegmentationClassAug, which has more masks than VOC itself.
  if (list_path.stem().string().ends_with("aug")) std::ranges::reverse(mask_names);
  const std::string image_name = find_name(directories, {"JPEGImages"});
  const std::string mask_name = find_name(directories, mask_names);
  if (image_name.empty() || mask_name.empty()) return {};
  MaskSplit split{root, root / image_name, root / mask_name, list_path};
  if (!list_path.empty()) return MaskLayout{split.image_directory, {{"train", split}}};
  const fs::path lists_directory = root / "ImageSets/Segmentation";
  // VOC stores the images of all its tasks in one directory.
  split.allows_unlabeled_images = !fs::is_directory(lists_directory);
  if (split.allows_unlabeled_images) return add_split_subdirectories(split);
  MaskLayout layout{split.image_directory};
  const StringList lists = list_directory(lists_directory).files;
  for (const std::string_view name : split_names) {
    std::string list_name = find_split_entry(lists, name, {".txt"});
    layout.has_named_training_split |= !list_name.empty();
    if (list_name.empty() && name == "train") list_name = find_name(lists, {"default.txt"});
    split.list_path = lists_directory / list_name;
    if (!list_name.empty()) layout.splits.emplace(name, split);
  }
  return layout;
}

std::optional<MaskLayout> detect_cityscapes(const fs::path& root, const MaskOptions& options) {
  // A file manager extracts each archive into a directory with the archive's name.
  const auto find_directory = [&](const std::string& name) {
    return fs::is_directory(root / name) ? root / name : root / (name + "_trainvaltest") / name;
  };
  MaskSplit split{root, find_directory("leftImg8bit"), find_directory("gtFine")};
  if (!fs::is_directory(split.image_directory) || !fs::is_directory(split.mask_directory)) return {};
  MaskLayout layout = add_split_subdirectories(split);
  layout.splits.erase("test");  // Its published masks ignore every pixel.
  const bool has_standard_classes =
      options.class_count == 0 || options.class_count == std::ssize(cityscapes::label_ids);
  for (auto& [name, city_split] : layout.splits) {
    const std::vector<fs::path> files = peek_files(city_split.mask_directory);
    const bool has_train_ids =
        options.encoding != "cityscapes" && !find_common_suffix(files, {"_labelTrainIds"}, 0).empty();
    city_split.mask_suffix = has_train_ids ? "_gtFine_labelTrainIds" : "_gtFine_labelIds";
    city_split.labels.encoding =
        has_standard_classes && !has_train_ids ? MaskEncoding::cityscapes : MaskEncoding::indices;
    if (has_standard_classes && (has_train_ids || options.encoding == "auto"))
      city_split.labels.class_names = cityscapes::get_class_names();
  }
  return layout;
}

// ADE20K's scene parsing benchmark numbers its classes from 1. With 151 classes, or with 0 as the ignore
// index, the user expects the stored values.
LayoutLabels read_ade20k_labels(const fs::path& root, const MaskOptions& options) {
  const fs::path table_path = root / "objectInfo150.txt";
  if (!fs::is_regular_file(table_path) || options.ignore_index == 0 ||
      (options.encoding != "auto" && options.encoding != "one_based"))
    return {};
  StringList names = read_class_table(table_path, /*first_id=*/1).class_names;
  if (options.class_count > std::ssize(names)) return {};
  for (std::string& name : names) name.resize(std::min(name.size(), name.find(',')));  // Synonyms follow.
  return {MaskEncoding::one_based, std::move(names)};
}

std::optional<MaskLayout> detect_parallel_directories(const fs::path& root, const StringList& directories,
                                                      const fs::path& list_path, const MaskOptions& options) {
  const std::string image_name = find_image_directory(directories);
  if (image_name.empty()) return {};
  std::string mask_name = find_name(directories, {"masks", "mask", "ann_dir"});
  // These directories may also contain box annotations.
  for (const char* candidate : {"annotations", "labels", "label", "gt", "ground_truth", "segmentations"}) {
    const std::string name = find_name(directories, {candidate});
    if (mask_name.empty() && !name.empty() && contains_images(root / name)) mask_name = name;
  }
  if (mask_name.empty()) return {};
  // Oxford-IIIT Pet stores its masks next to its box annotations.
  if (fs::is_directory(root / mask_name / "trimaps")) mask_name += "/trimaps";
  const MaskSplit split{
      root, root / image_name, root / mask_name, list_path, "", false, read_ade20k_labels(root, options)};
  return list_path.empty() ? add_split_subdirectories(split)
                           : MaskLayout{split.image_directory, {{"train", split}}};
}

// Detects pairs of directories such as train/ and trainannot/, or train_images/ and train_masks/.
std::optional<MaskLayout> detect_directories_per_split(const fs::path& root, const StringList& directories) {
  MaskLayout layout{.image_root = root, .has_named_training_split = true};
  for (const std::string_view name : split_names) {
    const std::string image_name = find_split_entry(directories, name, {"_images", "_image", "_imgs", ""});
    const std::string mask_name =
        find_split_entry(directories, name, {"_masks", "_mask", "annot", "_labels", "_annotations"});
    if (!image_name.empty() && !mask_name.empty() && contains_images(root / mask_name))
      layout.splits.emplace(name, MaskSplit{root, root / image_name, root / mask_name});
  }
  return layout.splits.empty() ? std::nullopt : std::optional(layout);
}

// Returns the suffix of the masks that are next to their images, as in a.jpg and a_mask.png.
std::string detect_adjacent_mask_suffix(const fs::path& directory, bool expects_masks) {
  StringList suffixes{"_mask", "-mask", ".mask", "_seg", "_segmentation"};
  if (expects_masks) suffixes.insert(suffixes.end(), {"_label", "_gt"});
  const std::vector<fs::path> files = peek_files(directory);
  std::string suffix = find_common_suffix(files, suffixes, 0.25);
  if (suffix.empty()) return suffix;
  const StringList names = list_directory(files.front().parent_path()).files;
  std::unordered_set<std::string_view> image_stems;
  for (const std::string& name : names) {
    if (has_image_extension(name) && !strip_extension(name).ends_with(suffix))
      image_stems.insert(strip_extension(name));
  }
  const bool has_pair = std::ranges::any_of(names, [&](std::string_view name) {
    const std::string_view stem = strip_extension(name);
    return stem.ends_with(suffix) && image_stems.contains(stem.substr(0, stem.size() - suffix.size()));
  });
  // Images may have a suffix of their own, as in a_sat.jpg and a_mask.png.
  return has_pair || (expects_masks && !image_stems.empty()) ? suffix : "";
}

std::optional<MaskLayout> detect_adjacent_masks(const fs::path& root, const StringList& directories,
                                                bool expects_masks) {
  const SplitEntries splits = find_mask_splits(directories);
  MaskLayout layout{.image_root = root, .has_named_training_split = splits.contains("train")};
  for (const std::string_view name : split_names) {
    const std::string directory_name = layout.has_named_training_split ? get_unique_entry(splits, name) : "";
    if (directory_name.empty() && name != "train") continue;
    const fs::path directory = root / directory_name;
    const std::string suffix = detect_adjacent_mask_suffix(directory, expects_masks);
    if (!suffix.empty()) layout.splits.emplace(name, MaskSplit{directory, directory, directory, {}, suffix});
    if (layout.splits.empty()) return {};
  }
  check_unique_training_split(root, splits);
  return layout;
}

std::optional<MaskLayout> detect_separate_directories(const fs::path& root, const fs::path& list_path,
                                                      const MaskOptions& options) {
  const StringList directories = list_directory(root).directories;
  if (auto layout = detect_voc(root, directories, list_path)) return layout;
  if (auto layout = detect_parallel_directories(root, directories, list_path, options)) return layout;
  if (!list_path.empty()) return {};
  if (auto layout = detect_cityscapes(root, options)) return layout;
  return detect_directories_per_split(root, directories);
}

// Accepts the image directory of one split, such as img_dir/val, as a dataset without splits.
std::optional<MaskLayout> detect_split_of_ancestor(const fs::path& path, const MaskOptions& options) {
  const fs::path directory = (fs::absolute(path) / "").lexically_normal().parent_path();
  if (parse_split_words(directory.filename().native()).split.empty()) return {};
  for (const fs::path& root : {directory.parent_path(), directory.parent_path().parent_path()}) {
    if (access(root.c_str(), R_OK) != 0) continue;
    const MaskLayout layout = detect_separate_directories(root, {}, options).value_or(MaskLayout());
    for (const auto& [name, split] : layout.splits) {
      if (split.image_directory == directory) return MaskLayout{directory, {{"train", split}}};
    }
  }
  return {};
}

}  // namespace

std::optional<MaskLayout> detect_mask_layout(const fs::path& path, bool expects_masks,
                                             const MaskOptions& options) {
  if (!fs::is_directory(path)) {
    const fs::path directory = fs::absolute(path).parent_path();
    if (!has_extension(path.native(), "txt") || !directory.filename().string().starts_with("Segmentation"))
      return {};
    return detect_separate_directories(directory.parent_path().parent_path(), path, options);
  }
  if (auto layout = detect_separate_directories(path, {}, options)) return layout;
  if (auto layout = detect_adjacent_masks(path, list_directory(path).directories, expects_masks))
    return layout;
  return expects_masks ? detect_split_of_ancestor(path, options) : std::nullopt;
}

std::optional<MaskLayout> detect_competition_layout(const fs::path& root, const MaskOptions& options) {
  if (!fs::is_directory(root)) return {};
  const DirectoryEntries entries = list_directory(root);
  const SplitEntries splits = find_mask_splits(entries.directories);
  MaskLayout layout{.image_root = root, .has_named_training_split = true};
  for (const std::string_view name : split_names) {
    const std::string directory_name = get_unique_entry(splits, name);
    const fs::path directory = root / directory_name;
    const auto split_layout =
        directory_name.empty()
            ? std::nullopt
            : detect_parallel_directories(directory, list_directory(directory).directories, {}, options);
    if (split_layout && split_layout->splits.contains("train")) {
      layout.splits.emplace(name, split_layout->splits.at("train"));
    } else if (name == "train" || (name == "val" && splits.contains(name))) {
      return {};
    }
  }
  const bool has_table =
      std::ranges::any_of(entries.files, [](const std::string& name) { return has_extension(name, "csv"); });
  return has_table || layout.splits.size() < splits.size() ? std::optional(layout) : std::nullopt;
}

std::optional<MaskLayout> detect_explicit_mask_directory(const fs::path& path, const SourceOptions& options) {
  const fs::path mask_directory = options.annotations_path;
  if (!fs::is_directory(path) || !fs::is_directory(mask_directory) || !contains_images(mask_directory))
    return {};
  check_annotations_split(path, options);
  StringList directories = list_directory(path).directories;
  std::string image_name = find_image_directory(directories);
  if (image_name.empty()) image_name = find_name(directories, {"JPEGImages"});
  return add_split_subdirectories({path, image_name.empty() ? path : path / image_name, mask_directory});
}

}  // namespace headrace
