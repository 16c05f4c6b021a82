#include "data/sources/tables/numeric_columns.hpp"

#include <cfloat>
#include <cmath>
#include <unordered_set>
#include <utility>

#include "core/text/line_reader.hpp"
#include "core/text/strings.hpp"
#include "data/sources/tables/columns.hpp"
#include "data/sources/tables/json_lines.hpp"

namespace headrace::tables {
namespace {

using ColumnSpan = std::span<const size_t>;

// Integers below this are classes, even if a small split lacks many of them.
constexpr int small_class_count = 20;

std::string get_column_name(const Table& table, size_t column) {
  return table.column_names.empty() ? "label" : table.column_names[column];
}

int64_t count_distinct_cells(const Table& table, size_t column) {
  std::unordered_set<std::string_view> cells;
  for (int64_t row = 0; row < table.get_row_count(); ++row) cells.insert(table.get_cell(row, column));
  return std::ssize(cells);
}

// Returns whether `column` has lists such as [0.5, 2.0] or [0, 1, 0], which cannot be lists of classes.
bool has_number_lists(const Table& table, size_t column) {
  if (table.declared_class_names.contains(column)) return false;
  std::optional<size_t> list_size;
  bool has_class_lists_only = true;
  for (const int64_t row : table.get_sample_rows()) {
    const auto elements = parse_list_cell(table.get_cell(row, column));
    if (!elements || elements->size() != list_size.value_or(elements->size())) return false;
    list_size = elements->size();
    std::set<double> numbers;
    for (const std::string& element : *elements) {
      const std::optional<double> number = parse_number(element);
      if (!number) return false;
      has_class_lists_only &= parse_integer(element) && numbers.insert(*number).second;
    }
  }
  return !has_class_lists_only;
}

bool has_decimal_points(const Table& table, ColumnSpan columns) {
  for (int64_t row = 0; row < table.get_row_count(); ++row) {
    for (const size_t column : columns) {
      if (table.get_cell(row, column).find('.') != std::string_view::npos) return true;
    }
  }
  return false;
}

}  // namespace

bool is_numeric_column(const Table& table, size_t column, const SourceOptions& options) {
  const std::string name = get_column_name(table, column);
  if (table.declared_class_names.contains(column)) return false;
  if (has_number_lists(table, column)) return true;
  if (!options.class_names.empty()) return options.class_names == std::vector{name};
  int64_t fraction_count = 0;
  int64_t word_count = 0;
  double min_value = INFINITY;
  double max_value = -min_value;
  for (int64_t row = 0; row < table.get_row_count(); ++row) {
    const std::string_view cell = table.get_cell(row, column);
    if (const std::optional<double> value = parse_number(cell)) {
      fraction_count += *value != std::floor(*value) ? 1 : 0;
      min_value = std::min(min_value, *value);
      max_value = std::max(max_value, *value);
    } else if (!cell.empty() && !equals_ignoring_case(cell, "nan") && cell != "NA") {
      ++word_count;
    }
  }
  // A few invalid cells do not turn the numbers into class names.
  if (fraction_count > 0 || word_count > 0) return fraction_count > word_count;
  if (options.required_fields.has_label || is_class_column_name(name) || min_value > max_value) return false;
  if (is_quantity_column_name(name) || options.required_fields.has_vector) return true;
  const bool is_dense_range = min_value <= 1 && max_value <= 2.0 * count_distinct_cells(table, column);
  if (min_value >= 0 && (max_value < small_class_count || is_dense_range)) return false;
  fail_input(
      "{}: the integers from {} to {} in the column '{}' may be classes or quantities; set label_type to "
      "class or numeric",
      table.path.string(), min_value, max_value, name);
}

void read_numbers(Table& table, ColumnSpan columns, TableLabels& result) {
  const auto first_list =
      columns.size() == 1 ? parse_list_cell(table.get_cell(0, columns.front())) : std::nullopt;
  for (const size_t column : columns) result.class_names.push_back(get_column_name(table, column));
  if (first_list && !first_list->empty()) {
    const std::string name = std::exchange(result.class_names, {}).front();
    for (size_t i = 0; i < first_list->size(); ++i)
      result.class_names.push_back(fmt::format("{}_{}", name, i));
  }
  const bool has_decimal_commas = table.delimiter == ';' && !has_decimal_points(table, columns);
  const auto add_value = [&](int64_t row, size_t column, std::string_view text) {
    std::optional<double> value = parse_number(text);
    if (!value && has_decimal_commas) {
      std::string text_with_point(text);
      std::ranges::replace(text_with_point, ',', '.');
      value = parse_number(text_with_point);
    }
    const bool is_valid = value && std::abs(*value) <= FLT_MAX;
    result.values.push_back(is_valid ? static_cast<float>(*value) : 0);
    if (!is_valid)
      table.errors.add(
          fmt::format("{}: the column '{}' has the value '{}'; write a finite number, or remove the row",
                      table.get_location(row), get_column_name(table, column), text));
  };
  for (int64_t row = 0; row < table.get_row_count(); ++row) {
    for (const size_t column : columns) {
      const std::string_view cell = table.get_cell(row, column);
      if (!first_list) {
        add_value(row, column, cell);
        continue;
      }
      const auto elements = parse_list_cell(cell);
      if (!elements || elements->size() != result.class_names.size())
        fail_input("{}: the value is '{}'; write a list of {} numbers", table.get_location(row), cell,
                   result.class_names.size());
      for (const std::string& element : *elements) add_value(row, column, element);
    }
  }
}

}  // namespace headrace::tables
