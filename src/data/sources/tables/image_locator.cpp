#include "data/sources/tables/image_locator.hpp"

#include <array>

#include "core/text/strings.hpp"
#include "data/sources/common/directory_names.hpp"
#include "data/sources/common/split_names.hpp"
#include "data/sources/file_source.hpp"
#include "data/sources/forwarding_source.hpp"
#include "data/sources/tables/columns.hpp"

namespace headrace::tables {
namespace {

namespace fs = std::filesystem;

constexpr auto id_extensions = std::to_array<std::string_view>(
    {"",      ".jpg", ".png", ".jpeg", ".tif",  ".tiff", ".webp", ".bmp",  ".ppm", ".pgm", ".avif",
     ".heic", ".npy", ".JPG", ".PNG",  ".JPEG", ".TIF",  ".TIFF", ".WEBP", ".BMP", ".HEIC"});
// More subdirectories than this are classes or shards, and are not searched.
constexpr size_t max_searched_directory_count = 64;

std::string to_posix_path(std::string_view cell) {
  std::string path(cell);
  std::ranges::replace(path, '\\', '/');
  return path;
}

bool is_file(const std::string& path) {
  std::error_code error;
  return fs::is_regular_file(path, error);
}

// Returns the extension that completes `path` to an existing file. It is empty if `path` is such a file.
std::optional<std::string_view> find_extension(const std::string& path) {
  for (const std::string_view extension :
       std::span(id_extensions).first(has_image_extension(path) ? 1 : id_extensions.size())) {
    if (is_file(path + std::string(extension))) return extension;
  }
  return {};
}

int64_t count_images(const fs::path& directory, const std::vector<std::string>& paths) {
  return std::ranges::count_if(
      paths, [&](const std::string& path) { return find_extension(directory / path).has_value(); });
}

// Returns the directories near `root` that may hold the images of `split`, relative to `root`.
std::vector<fs::path> list_candidate_directories(const fs::path& root, std::string_view split) {
  std::vector<std::string> names = list_directory(root / ".").directories;
  if (names.size() > max_searched_directory_count) names.clear();
  std::vector<std::string> nested_names = get_split_aliases(split.empty() ? "train" : split);
  nested_names.emplace_back("images");
  std::vector<fs::path> directories{"..", "../images"};
  for (const std::string& name : names) {
    // The ids of different splits may be equal. A validation table often refers to the training directory.
    const std::string_view directory_split = detect_split_name(name);
    const bool is_other_split = !split.empty() && !directory_split.empty() && directory_split != split &&
                                (split != "val" || directory_split != "train");
    if (is_other_split || has_annotation_word(name)) continue;
    directories.emplace_back(name);
    directories.push_back(fs::path(name) / name);
    for (const std::string& nested_name : nested_names) directories.push_back(fs::path(name) / nested_name);
  }
  std::erase_if(directories, [&](const fs::path& directory) {
    std::error_code error;
    return !fs::is_directory(root / directory, error);
  });
  return directories;
}

std::optional<fs::path> search_image_directory(const Table& table, const fs::path& root,
                                               const std::vector<std::string>& paths) {
  if (count_images(root, paths) > 0) return root;
  const std::string_view split = detect_split_name(table.path.stem().string());
  std::vector<fs::path> best_directories;
  std::pair<bool, int64_t> best_score;
  for (const fs::path& directory : list_candidate_directories(root, split)) {
    const std::pair score{!split.empty() && detect_split_name(directory.string()) == split,
                          count_images(root / directory, paths)};
    if (score.second == 0 || score < best_score) continue;
    if (score > best_score) best_directories.clear();
    best_score = score;
    if (best_directories.empty() || !fs::equivalent(best_directories.front(), root / directory))
      best_directories.push_back((root / directory).lexically_normal());
  }
  if (best_directories.size() > 1) {
    fail_input("the images of {} exist in both {} and {}; set image_root to the right directory",
               table.path.string(), best_directories[0].string(), best_directories[1].string());
  }
  return best_directories.empty() ? std::nullopt : std::optional(best_directories.front());
}

void check_extension_is_unique(const Table& table, const std::string& id_path, std::string_view extension) {
  for (const std::string_view other_extension : std::span(id_extensions).subspan(1)) {
    if (extension.empty() || to_lower_ascii(other_extension) == to_lower_ascii(extension) ||
        !is_file(id_path + std::string(other_extension)))
      continue;
    fail_input("{}: an id matches both {}{} and {}{}; write the extensions in the table", table.path.string(),
               id_path, extension, id_path, other_extension);
  }
}

// The parent's path of an id has the most likely extension. This source looks for another one if that file is
// missing, so that opening a table does not access every file.
class ImageIdSource : public ForwardingSource {
 public:
  ImageIdSource(SourcePtr files, std::vector<bool> is_id, size_t extension_size)
      : ForwardingSource(std::move(files)), is_id_(std::move(is_id)), extension_size_(extension_size) {}

  std::string get_sample_name(int64_t index) const override {
    std::string path = parent().get_sample_name(index);
    if (!is_id_[index] || is_file(path)) return path;
    const std::string id_path = path.substr(0, path.size() - extension_size_);
    const std::optional<std::string_view> extension = find_extension(id_path);
    return extension ? id_path + std::string(*extension) : path;
  }

  Sample read_sample(int64_t index, Buffer& buffer) const override {
    try {
      return parent().read_sample(index, buffer);
    } catch (const InputError&) {
      return {open_file(index)->read_sample(0, buffer).image, get_targets(index)};
    }
  }

  StorageHash hash_storage(int64_t index) const override { return open_file(index)->hash_storage(0); }

 private:
  SourcePtr open_file(int64_t index) const { return make_file_source({get_sample_name(index)}, {}); }

  std::vector<bool> is_id_;
  size_t extension_size_;
};

}  // namespace

ImageLocator::ImageLocator(const Table& table, size_t column, const TableOptions& options)
    : column_(column),
      root_(options.image_root.empty() ? table.path.parent_path() : fs::path(options.image_root)) {
  if (!options.image_root.empty() && !fs::is_directory(root_))
    fail_input("image_root is {}, which is not a directory; check the path", options.image_root);
  std::vector<std::string> paths;
  for (const int64_t row : table.get_sample_rows()) {
    if (!table.get_cell(row, column).empty()) paths.push_back(to_posix_path(table.get_cell(row, column)));
  }
  const std::optional<fs::path> directory = search_image_directory(table, root_, paths);
  has_found_images_ = directory.has_value();
  root_ = directory.value_or(root_);
  std::erase_if(paths, [](const std::string& path) { return path.starts_with('#'); });
  has_ids_ = 2 * std::ranges::count_if(paths, has_image_extension) < std::ssize(paths);
  for (const std::string& path : paths) {
    const std::optional<std::string_view> extension =
        has_image_extension(path) ? std::nullopt : find_extension(root_ / path);
    if (!extension) continue;
    check_extension_is_unique(table, root_ / path, *extension);
    extension_ = *extension;
    break;
  }
}

bool ImageLocator::has_image(std::string_view cell) const {
  return !cell.empty() && find_extension(root_ / to_posix_path(cell));
}

void ImageLocator::remove_rows_without_images(Table& table) const {
  if (has_ids_ && !has_found_images_ && !table.column_names.empty()) {
    fail_input(
        "{}: no image was found for '{}' in the column '{}'; set image_root to the directory of the images, "
        "or image_column to one of {}",
        table.get_location(0), table.get_cell(0, column_), table.column_names[column_],
        format_column_names(table));
  }
  const auto starts_with_hash = [&](int64_t row) { return table.get_cell(row, 0).starts_with('#'); };
  // The values of another first column, such as colors, may all start with '#'.
  const bool has_comments = table.delimiter != '\0' &&
                            (column_ == 0 || !std::ranges::all_of(table.get_sample_rows(), starts_with_hash));
  table.remove_rows([&](int64_t row) {
    const std::string_view cell = table.get_cell(row, column_);
    if (has_comments && starts_with_hash(row)) return column_ != 0 || !has_image(cell);
    if (has_image_extension(cell) || (has_ids_ && has_found_images_ ? !cell.empty() : has_image(cell)))
      return false;
    table.errors.add(fmt::format("{}: '{}' is not an image file; write the path of an image in each row",
                                 table.get_location(row), cell));
    return true;
  });
}

SourcePtr ImageLocator::make_source(const Table& table, std::vector<int64_t> labels,
                                    std::vector<std::string> class_names) const {
  StringTable paths;
  IgnoredFileCounter file_counter;
  std::vector<bool> is_id(table.get_row_count());
  std::string path;
  for (int64_t row = 0; row < table.get_row_count(); ++row) {
    path = table.get_cell(row, column_);
    std::ranges::replace(path, '\\', '/');
    is_id[row] = !has_image_extension(path);
    if (is_id[row]) path += extension_;
    paths.add(path);
    file_counter.add_sample(path);
  }
  SourcePtr files = make_file_source(root_, std::move(paths), std::move(labels), std::move(class_names),
                                     file_counter.get_warnings());
  if (std::find(is_id.begin(), is_id.end(), true) == is_id.end()) return files;
  return std::make_shared<ImageIdSource>(std::move(files), std::move(is_id), extension_.size());
}

}  // namespace headrace::tables
