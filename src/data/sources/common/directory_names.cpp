#include "data/sources/common/directory_names.hpp"

#include <algorithm>
#include <array>
#include <vector>

#include "data/sources/common/split_names.hpp"

namespace headrace {
namespace {

constexpr auto image_words = std::to_array<std::string_view>(
    {"image", "images", "img", "imgs", "jpegimages", "input", "inputs", "frames", "photos", "original"});
constexpr auto annotation_words = std::to_array<std::string_view>(
    {"ann", "anns", "annot", "annotation", "annotations", "gt", "gts", "groundtruth", "truth", "label",
     "labels", "mask", "masks", "seg", "segmentation", "segmentations", "target", "targets", "trimaps"});

bool has_any_word(std::string_view name, std::span<const std::string_view> words) {
  return std::ranges::any_of(split_words(name),
                             [&](const std::string& word) { return std::ranges::count(words, word) > 0; });
}

// Returns "train" for its supersets too.
std::string_view get_base_split(std::string_view split) {
  return split.starts_with("train") ? "train" : split;
}

}  // namespace

SplitDirectories find_split_directories(std::span<const std::string> names) {
  std::map<std::vector<std::string>, SplitDirectories> groups;  // Keyed by the other words of the name.
  for (const std::string& name : names) {
    const auto [split, other_words] = parse_split_words(name);
    if (!split.empty() && split != "trainaug") groups[other_words].emplace(get_base_split(split), name);
  }
  SplitDirectories directories;
  for (auto& [words, group] : groups) {
    if (group.begin()->first != group.rbegin()->first || (names.size() == 1 && words.empty()))
      directories.merge(group);
  }
  return directories;
}

std::string_view detect_split_name(std::string_view name) {
  return get_base_split(parse_split_words(name).split);
}

bool has_annotation_word(std::string_view name) { return has_any_word(name, annotation_words); }

bool has_image_word(std::string_view name) {
  return has_any_word(name, image_words) && !has_annotation_word(name);
}

bool has_image_and_annotation_directories(std::span<const std::string> names) {
  // A class list, such as ImageNet's, may contain these words by chance.
  constexpr size_t max_directory_count = 8;
  return names.size() <= max_directory_count && std::ranges::any_of(names, has_annotation_word) &&
         std::ranges::any_of(names, has_image_word);
}

}  // namespace headrace
