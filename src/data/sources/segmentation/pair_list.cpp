// Reads a list or a table with an image path and a mask path in each row.

#include <fmt/ranges.h>

#include "core/error.hpp"
#include "core/text/strings.hpp"
#include "core/text/table_reader.hpp"
#include "data/sources/common/error_collector.hpp"
#include "data/sources/common/split_names.hpp"
#include "data/sources/segmentation/mask_pairs.hpp"

namespace headrace {
namespace {

namespace fs = std::filesystem;
using Row = std::vector<std::string>;

constexpr auto mask_column_words =
    std::to_array<std::string_view>({"mask", "seg", "label", "ann", "gt", "target"});
// The first row with two paths must be among this many rows, and this many paths are tried in each location.
constexpr int max_probed_row_count = 8;

// Paths may contain spaces, so each ends at its extension. A header has no paths, and is split at each space.
Row split_at_spaces(std::string_view line) {
  Row paths;
  Row words;
  size_t path_begin = 0;
  for (size_t begin = 0, end = 0; begin < line.size(); begin = end + 1) {
    end = std::min(line.find(' ', begin), line.size());
    if (end == begin) continue;
    if (!has_image_extension(words.emplace_back(trim_text(line.substr(begin, end - begin), "\"")))) continue;
    paths.emplace_back(trim_text(line.substr(path_begin, end - path_begin), " \""));
    path_begin = end;
  }
  return paths.empty() ? words : paths;
}

// Reads the rows of a table, or the lines of a list whose paths are separated by spaces.
class RowReader {
 public:
  explicit RowReader(const fs::path& path) : table_(path, detect_delimiter(path).value_or(' ')) {}

  bool read_row() {
    if (!table_.read_row()) return false;
    fields_.assign(table_.get_fields().begin(), table_.get_fields().end());
    const bool has_spaces_as_delimiter = table_.get_delimiter() == ' ';
    if (!has_spaces_as_delimiter && std::ranges::count_if(fields_, has_image_extension) >= 2) return true;
    // A comma in a path makes a list look like a table.
    Row fields = split_at_spaces(table_.get_first_line());
    if (has_spaces_as_delimiter || (fields.size() > 1 && has_image_extension(fields[0])))
      fields_ = std::move(fields);
    return true;
  }

  const Row& get_fields() const { return fields_; }
  const TableReader& get_table() const { return table_; }

 private:
  TableReader table_;
  Row fields_;
};

struct PairColumns {
  Row header;                        // Empty if the list has none.
  std::vector<size_t> path_columns;  // The columns of the first data row that are image paths.
  std::vector<size_t> mask_columns;  // Those of them whose names suggest masks.
  int header_row_count = 0;
};

PairColumns find_path_columns(const fs::path& path) {
  PairColumns columns;
  RowReader reader(path);
  for (int row = 0; row < max_probed_row_count && columns.path_columns.size() < 2 && reader.read_row();
       ++row) {
    const Row& fields = reader.get_fields();
    columns.path_columns.clear();
    for (size_t column = 0; column < fields.size(); ++column) {
      if (has_image_extension(fields[column])) columns.path_columns.push_back(column);
    }
    if (!columns.path_columns.empty() || row != columns.header_row_count) continue;
    columns.header = fields;
    ++columns.header_row_count;
  }
  for (const size_t column : columns.path_columns) {
    const std::string name = column < columns.header.size() ? to_lower_ascii(columns.header[column]) : "";
    if (std::ranges::any_of(mask_column_words,
                            [&](std::string_view word) { return name.find(word) != std::string::npos; }))
      columns.mask_columns.push_back(column);
  }
  return columns;
}

// Returns the indices of the image column and the mask column.
std::pair<size_t, size_t> select_columns(const fs::path& path, const PairColumns& columns,
                                         const TableOptions& options) {
  const auto select_column = [&](std::string_view option, const std::string& name,
                                 const std::vector<size_t>& candidates) {
    if (const auto column = name.empty() ? std::nullopt : find_column(columns.header, name)) return *column;
    if (name.empty() && candidates.size() == 1) return candidates.front();
    fail_input("{} has the columns [{}]; set {} to one of them{}", path.string(),
               fmt::join(columns.header, ", "), option,
               columns.header.empty() ? ", after adding a header" : "");
  };
  std::vector<size_t> mask_candidates =
      columns.mask_columns.size() == 1 ? columns.mask_columns : columns.path_columns;
  std::erase_if(mask_candidates, [&](size_t column) {
    return options.image_column.empty()
               ? mask_candidates.size() == 2 && column == columns.path_columns.front()
               : column == find_column(columns.header, options.image_column);
  });
  const size_t mask_column = select_column(
      "label_columns", fmt::format("{}", fmt::join(options.label_columns, ", ")), mask_candidates);
  std::vector<size_t> image_candidates = columns.path_columns;
  std::erase(image_candidates, mask_column);
  return {select_column("image_column", options.image_column, image_candidates), mask_column};
}

// Makes `paths` absolute. They start from one of `roots`, possibly after the leading directories of another
// host's path, which are the same for all rows.
StringTable resolve_paths(const fs::path& list_path, const StringTable& paths,
                          const std::vector<fs::path>& roots) {
  const auto resolve_path = [&](int64_t index, const fs::path& root, int skipped_count) {
    std::string_view path = paths[index];
    for (int i = 0; i < skipped_count; ++i) path.remove_prefix(path.find('/') + 1);
    return (root / path).native();
  };
  const int64_t probe_count = std::min<int64_t>(paths.size(), max_probed_row_count);
  // The last directory is never skipped, because an image and its mask often have the same file name.
  const int64_t max_skipped_count = std::max<int64_t>(std::ranges::count(paths[0], '/') - 1, 0);
  for (int skipped_count = 0; skipped_count <= max_skipped_count; ++skipped_count) {
    for (const fs::path& root : roots) {
      bool is_found = false;
      std::error_code error;
      for (int64_t i = 0; i < probe_count && !is_found; ++i)
        is_found =
            fs::is_regular_file(resolve_path(i * paths.size() / probe_count, root, skipped_count), error);
      if (!is_found) continue;
      StringTable absolute_paths;
      for (int64_t i = 0; i < paths.size(); ++i) absolute_paths.add(resolve_path(i, root, skipped_count));
      return absolute_paths;
    }
  }
  fail_input(
      "{} lists {:.200}, which is not in {}; set image_root to the directory that the paths start from",
      list_path.string(), paths[0], roots.front().string());
}

}  // namespace

bool is_pair_list(const fs::path& path, const SourceOptions& options) {
  const auto has_list_extension = [&](std::string_view extension) {
    return has_extension(path.native(), extension);
  };
  if (fs::is_directory(path) ||
      std::ranges::none_of(std::array{"txt", "csv", "tsv", "lst", "list"}, has_list_extension))
    return false;
  const bool expects_masks = options.required_fields.has_mask || options.format == "masks";
  if (!expects_masks && (options.required_fields.has_label || options.required_fields.has_vector ||
                         !options.tables.label_columns.empty()))
    return false;
  PairColumns columns;
  try {
    columns = find_path_columns(path);
  } catch (const InputError&) {
    if (expects_masks) throw;
  }
  const bool has_only_two_paths = columns.header.empty() && columns.path_columns == std::vector<size_t>{0, 1};
  return columns.path_columns.size() >= 2 &&
         (expects_masks || has_only_two_paths || columns.mask_columns.size() == 1);
}

ImageMaskPairs read_pair_list(const fs::path& path, const SourceOptions& options) {
  const PairColumns columns = find_path_columns(path);
  const auto [image_column, mask_column] = select_columns(path, columns, options.tables);
  const std::optional<size_t> split_column = find_column(columns.header, "split");
  std::map<std::string, ImageMaskPairs> pairs_by_split;
  ErrorCollector errors;
  RowReader reader(path);
  for (int64_t row = 0; reader.read_row(); ++row) {
    if (row < columns.header_row_count) continue;
    const auto get_field = [&](size_t column) {
      std::string field = column < reader.get_fields().size() ? reader.get_fields()[column] : "";
      std::ranges::replace(field, '\\', '/');
      return field;
    };
    const std::string split(split_column ? parse_split_name(to_lower_ascii(get_field(*split_column)))
                                         : "train");
    // A competition publishes no masks for its held-out splits.
    if (!split.empty() && split != "train" && get_field(mask_column).empty()) continue;
    if (split.empty() || !has_image_extension(get_field(image_column)) ||
        !has_image_extension(get_field(mask_column))) {
      errors.add(fmt::format("{}: this row is \"{:.200}\"; write the paths of an image and of its mask{}",
                             reader.get_table().get_location(), reader.get_table().get_first_line(),
                             split_column ? ", and train, val or test as the split" : ""));
      continue;
    }
    pairs_by_split[split].images.add(get_field(image_column));
    pairs_by_split[split].masks.add(get_field(mask_column));
  }
  errors.throw_unless_validating();
  const auto selected_pairs = pairs_by_split.find(split_column ? options.split : "train");
  if (selected_pairs == pairs_by_split.end())
    fail_input("{} has no rows with masks for the {} split; pass the path of that split", path.string(),
               options.split);

  const fs::path directory = fs::absolute(path).parent_path();
  const std::vector roots =
      options.tables.image_root.empty()
          ? std::vector{directory, directory.parent_path(), directory.parent_path().parent_path()}
          : std::vector{fs::absolute(options.tables.image_root), directory};
  ImageMaskPairs pairs{resolve_paths(path, selected_pairs->second.images, roots),
                       resolve_paths(path, selected_pairs->second.masks, roots)};
  if (pairs.images[0] == pairs.masks[0]) {
    fail_input("{} lists {} as both an image and its mask; write each path with its directory", path.string(),
               pairs.images[0]);
  }
  for (const char* split : {"val", "test"}) {
    if (pairs_by_split.contains(split)) pairs.splits.emplace_back(split);
  }
  return pairs;
}

}  // namespace headrace
