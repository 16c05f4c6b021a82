#include "data/sources/segmentation/mask_pairs.hpp"

#include <unordered_map>
#include <unordered_set>

#include "core/error.hpp"
#include "core/text/line_reader.hpp"
#include "core/text/strings.hpp"
#include "data/sources/common/error_collector.hpp"

namespace headrace {
namespace {

constexpr std::string_view suffix_separators = "_-.";

// Maps a path without its extension to the file. Among files with the same stem, the one with
// `preferred_extension` is used.
using StemIndex = std::unordered_map<std::string_view, std::string_view>;

StemIndex build_stem_index(const StringTable& files, std::string_view preferred_extension) {
  StemIndex file_by_stem(files.size());
  for (int64_t i = 0; i < files.size(); ++i) {
    std::string_view& file = file_by_stem[strip_extension(files[i])];
    if (!has_extension(file, preferred_extension)) file = files[i];
  }
  return file_by_stem;
}

// Returns the suffix that mask names add to `image_stems`, such as "_mask", or nullopt if no names match. The
// suffix that pairs the most files is selected.
std::optional<std::string> detect_mask_suffix(const std::vector<std::string_view>& image_stems,
                                              const StemIndex& masks) {
  std::map<std::string_view, int64_t> suffix_counts;
  const std::unordered_set stems(image_stems.begin(), image_stems.end());
  for (const auto& [name, file] : masks) {
    if (stems.contains(name)) ++suffix_counts[""];
    for (size_t end = 1; end < name.size(); ++end) {
      if (suffix_separators.find(name[end]) != std::string_view::npos && stems.contains(name.substr(0, end)))
        ++suffix_counts[name.substr(end)];
    }
  }
  if (suffix_counts.empty()) return {};
  const auto most_common =
      std::ranges::max_element(suffix_counts, {}, [](const auto& entry) { return entry.second; });
  for (const auto& [suffix, count] : suffix_counts) {
    if (most_common->first.empty() || suffix == most_common->first || count < most_common->second) continue;
    fail_input("each image has masks that end in {} and in {}; keep one kind in the mask directory",
               most_common->first, suffix);
  }
  return std::string(most_common->first);
}

// Removes a suffix that all `stems` have, such as "_leftImg8bit". Returns false if there is none.
bool remove_common_suffix(std::vector<std::string_view>& stems) {
  const size_t offset = stems.empty() ? std::string_view::npos : stems.front().find_last_of("_-./");
  if (offset == std::string_view::npos) return false;
  const std::string_view suffix = stems.front().substr(offset);
  const auto has_suffix = [&](std::string_view stem) { return stem.ends_with(suffix); };
  // A number identifies a sample, so names that differ in it must not be paired.
  if (suffix.starts_with('/') || parse_integer(suffix.substr(1)) || !std::ranges::all_of(stems, has_suffix))
    return false;
  for (std::string_view& stem : stems) stem.remove_suffix(suffix.size());
  return true;
}

StringTable filter_by_suffix(const StringTable& files, std::string_view suffix, bool is_suffix_expected) {
  StringTable matches;
  for (int64_t i = 0; i < files.size(); ++i) {
    if (has_image_extension(files[i]) && strip_extension(files[i]).ends_with(suffix) == is_suffix_expected)
      matches.add(files[i]);
  }
  return matches;
}

void check_no_gif_masks(const std::filesystem::path& mask_directory) {
  const StringTable files = list_files_recursively(mask_directory);
  for (int64_t i = 0; i < files.size(); ++i) {
    if (has_extension(files[i], "gif"))
      fail_input("{} is a GIF file, which cannot be read; convert the masks to PNG",
                 (mask_directory / files[i]).string());
  }
}

StringTable select_listed_images(const MaskSplit& split, const StringTable& all_images,
                                 ErrorCollector& errors) {
  const StemIndex stems = build_stem_index(all_images, "jpg");
  StringTable images;
  LineReader lines(split.list_path, " \t\"");
  for (auto line = lines.read_line(); !line.empty(); line = lines.read_line()) {
    // Some lists contain both paths: "/JPEGImages/a.jpg /SegmentationClassAug/a.png".
    const std::string_view first_column = line.substr(0, line.find_first_of(" \t"));
    auto it = stems.find(line);
    if (it == stems.end()) it = stems.find(strip_extension(line));
    if (it == stems.end()) it = stems.find(strip_extension(first_column.substr(first_column.rfind('/') + 1)));
    if (it != stems.end()) {
      images.add(it->second);
    } else if (!line.starts_with('#')) {
      errors.add(fmt::format("{}: {} is not in {}; add the image, or remove the line", lines.get_location(),
                             line, split.image_directory.string()));
    }
  }
  return images;
}

}  // namespace

ImageMaskPairs pair_files(const MaskSplit& split) {
  IgnoredFileCounter file_counter;
  ErrorCollector errors;
  StringTable images;
  StringTable mask_files;
  if (split.mask_suffix.empty()) {
    collect_images(split.image_directory, "", images, file_counter);
    collect_images(split.mask_directory, "", mask_files, file_counter);
  } else {
    // These layouts have other annotation files next to the masks, which need no warning.
    images = filter_by_suffix(list_files_recursively(split.image_directory), split.mask_suffix, false);
    mask_files = filter_by_suffix(list_files_recursively(split.mask_directory), split.mask_suffix, true);
  }
  if (mask_files.size() == 0) check_no_gif_masks(split.mask_directory);
  if (!split.list_path.empty()) images = select_listed_images(split, images, errors);
  const StemIndex masks = build_stem_index(mask_files, "png");
  std::vector<std::string_view> stems(images.size());
  for (int64_t i = 0; i < images.size(); ++i) stems[i] = strip_extension(images[i]);
  std::optional<std::string> suffix = detect_mask_suffix(stems, masks);
  if (auto short_stems = stems; !suffix && remove_common_suffix(short_stems)) {
    suffix = detect_mask_suffix(short_stems, masks);
    if (suffix) stems = std::move(short_stems);
  }

  ImageMaskPairs pairs{.warnings = file_counter.get_warnings()};
  std::unordered_set<std::string_view> used_masks;
  for (int64_t i = 0; i < images.size(); ++i) {
    const std::string stem = std::string(stems[i]) + suffix.value_or(split.mask_suffix);
    auto mask = masks.find(stem);
    if (mask == masks.end()) mask = masks.find(images[i]);
    if (mask != masks.end()) {
      pairs.images.add(images[i]);
      pairs.masks.add(mask->second);
      if (used_masks.insert(mask->second).second || !split.list_path.empty()) continue;
      errors.add(fmt::format("{} is the mask of {} and of another image of that name; rename or remove one",
                             (split.mask_directory / mask->second).string(),
                             (split.image_directory / images[i]).string()));
    } else if (!split.allows_unlabeled_images) {
      errors.add(fmt::format("{} has no mask; add {}.png, or remove the image",
                             (split.image_directory / images[i]).string(),
                             (split.mask_directory / stem).string()));
    }
  }
  errors.throw_unless_validating();
  if (images.size() == 0 && !split.list_path.empty())
    fail_input("{} lists no image; write a name on each line", split.list_path.string());
  if (pairs.images.size() == 0)
    fail_input("{} contains no images with masks in {}; add some", split.image_directory.string(),
               split.mask_directory.string());
  if (const int64_t unpaired_count = images.size() - pairs.images.size(); unpaired_count > 0)
    pairs.warnings.push_back(
        fmt::format("{} of {} images have no mask, and are ignored", unpaired_count, images.size()));
  if (split.list_path.empty() && used_masks.size() < masks.size()) {
    pairs.warnings.push_back(fmt::format("{} of {} masks have no image, and are ignored",
                                         masks.size() - used_masks.size(), masks.size()));
  }
  return pairs;
}

}  // namespace headrace
