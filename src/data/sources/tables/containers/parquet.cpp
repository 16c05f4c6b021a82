#include "data/sources/tables/containers/parquet.hpp"

#include <fmt/format.h>

#include "core/text/strings.hpp"
#include "core/text/table_reader.hpp"
#include "data/sources/common/directory_names.hpp"
#include "data/sources/segmentation/mask_dataset.hpp"
#include "data/sources/subset_source.hpp"
#include "data/sources/tables/columns.hpp"
#include "data/sources/tables/containers/parquet_cache.hpp"
#include "data/sources/tables/row_selection.hpp"
#include "data/sources/tables/table_options.hpp"
#include "data/sources/tables/table_source.hpp"

namespace headrace::tables {
namespace {

namespace fs = std::filesystem;

bool is_parquet_file(const fs::path& path) { return has_extension(path.native(), "parquet"); }

constexpr records::ShardFilter parquet_filter{is_parquet_file, "Parquet"};

// A repository has one directory for each of its configurations, which are different datasets.
void reject_several_configurations(const fs::path& path, std::span<const fs::path> files) {
  for (const fs::path& file : files) {
    const bool is_partition = file.parent_path().filename().string().find('=') != std::string::npos;
    if (!fs::is_directory(path) || file.parent_path() == files.front().parent_path() || is_partition)
      continue;
    fail_input("{} has Parquet files in both {} and {}; pass one of them, or a glob to combine them",
               path.string(), files.front().parent_path().string(), file.parent_path().string());
  }
}

size_t select_embedded_image_column(const ParquetContents& contents, const TableOptions& options) {
  const std::vector<std::string>& names = contents.image_column_names;
  if (options.image_column.empty()) {
    if (names.size() == 1) return 0;
    for (const char* name : {"image", "img", "pixel_values"}) {
      if (const std::optional<size_t> column = find_column(names, name)) return *column;
    }
  } else if (const std::optional<size_t> column = find_column(names, options.image_column)) {
    return *column;
  }
  fail_input("{} has the image columns '{}'; set image_column to one of them", contents.table.path.string(),
             fmt::join(names, "', '"));
}

std::optional<size_t> select_mask_column(const ParquetContents& contents, size_t image_column,
                                         const SourceOptions& options) {
  const std::vector<std::string>& names = contents.image_column_names;
  const bool expects_masks = options.required_fields.has_mask;
  if (!expects_masks &&
      (has_targets_other_than(options.required_fields, {}) || options.tables.label_type != "auto"))
    return {};
  if (options.tables.label_columns.size() == 1)
    return find_column(names, options.tables.label_columns.front());
  std::vector<size_t> columns;
  for (size_t column = 0; column < names.size(); ++column) {
    if (column != image_column &&
        (has_annotation_word(names[column]) || (expects_masks && names.size() == 2)))
      columns.push_back(column);
  }
  if (columns.size() == 1) return columns.front();
  if (columns.empty() && (!expects_masks || names.size() == 1)) return {};
  fail_input("{} has the image columns '{}'; set label_columns to the one with the masks",
             contents.table.path.string(), fmt::join(names, "', '"));
}

// Hugging Face stores -1 for an unknown label, as in every row of a test split. Returns whether any row has a
// label.
bool remove_unlabeled_rows(Table& table, size_t column) {
  const auto is_unlabeled = [&](int64_t row) { return table.get_cell(row, column) == "-1"; };
  int64_t unlabeled_count = 0;
  for (int64_t row = 0; row < table.get_row_count(); ++row) unlabeled_count += is_unlabeled(row) ? 1 : 0;
  if (unlabeled_count == table.get_row_count()) return false;
  table.remove_rows(is_unlabeled);
  if (unlabeled_count > 0)
    table.warnings.push_back(
        fmt::format("{} row(s) have the label -1, and are omitted; set label_type to none to read all images",
                    unlabeled_count));
  return true;
}

SourcePtr select_remaining_rows(const Table& table, SourcePtr images) {
  if (table.get_row_count() == images->size()) return images;
  std::vector<int64_t> indices(table.get_row_count());
  for (int64_t row = 0; row < table.get_row_count(); ++row) indices[row] = table.get_line_number(row) - 1;
  return make_subset(std::move(images), std::move(indices));
}

}  // namespace

bool probe_parquet(const fs::path& path, const SourceOptions& options) {
  if (fs::is_directory(path)) return records::is_shard_directory(path, parquet_filter);
  if (!records::is_pattern(path)) return is_parquet_file(path);
  std::vector<fs::path> files;
  ErrorCollector().try_call([&] { files = records::find_shards(path, options.split, parquet_filter).files; });
  return is_parquet_file(path) || (!files.empty() && std::ranges::all_of(files, is_parquet_file));
}

records::ShardSet find_parquet_files(const fs::path& path, const SourceOptions& options) {
  records::ShardSet shards = records::find_shards(path, options.split, parquet_filter);
  reject_several_configurations(path, shards.files);
  return shards;
}

SourcePtr open_parquet(const fs::path& path, const SourceOptions& user_options) {
  records::ShardSet shards = find_parquet_files(path, user_options);
  ParquetContents contents = read_parquet_files(path, shards.files);
  Table& table = contents.table;
  SourceOptions options = user_options;
  options.tables = resolve_table_options(user_options);
  table.warnings = std::move(shards.warnings);
  table.splits = std::move(shards.splits);
  if (table.splits.empty()) select_split_rows(table, {}, options);
  const size_t image_column = select_embedded_image_column(contents, options.tables);
  const SourcePtr images = contents.image_columns[image_column];
  if (const std::optional<size_t> mask_column = select_mask_column(contents, image_column, options)) {
    const SourcePtr masks = select_remaining_rows(table, contents.image_columns[*mask_column]);
    return make_table_source(table,
                             make_mask_source(path, select_remaining_rows(table, images), masks, options));
  }

  if (is_text_requested(options) || implies_text(table.column_names, options))
    return make_text_table_source(table, select_remaining_rows(table, images),
                                  select_text_column(table, {}, options.tables), options);
  std::vector<size_t> columns = select_label_columns(table, {}, options);
  if (columns.size() == 1 && options.tables.label_type != "numeric" &&
      is_class_column_name(table.column_names[columns.front()]) &&
      !remove_unlabeled_rows(table, columns.front()))
    columns.clear();
  // The training split may be large, so it is converted only if the schema does not declare the classes.
  if (table.declared_class_names.empty() && !columns.empty() && !table.splits.empty())
    options = inherit_training_classes(path, options, open_parquet);
  TableLabels labels = read_labels(table, columns, options);
  return make_table_source(table, select_remaining_rows(table, images), std::move(labels),
                           user_options.tables);
}

}  // namespace headrace::tables
