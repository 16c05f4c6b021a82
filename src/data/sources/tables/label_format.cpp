#include "data/sources/tables/label_format.hpp"

#include <array>
#include <unordered_map>
#include <unordered_set>

#include "core/text/strings.hpp"
#include "core/text/table_reader.hpp"
#include "data/sources/common/split_names.hpp"
#include "data/sources/tables/json_lines.hpp"

namespace headrace::tables {
namespace {

using TokenList = std::vector<std::string_view>;

constexpr auto negation_words = std::to_array<std::string_view>({"no", "not", "non", "without"});

std::string_view get_separator_text(std::string_view separator) {
  return separator == "space" ? " " : separator;
}

bool contains_text(std::span<const LabelText> cells, std::string_view text) {
  return std::ranges::any_of(
      cells, [&](const LabelText& cell) { return cell.text.find(text) != std::string_view::npos; });
}

/// Describes how distinct cells share their tokens. A compound is a cell with several tokens.
struct TokenStatistics {
  TokenStatistics(std::span<const LabelText> cells, std::string_view separator);

  bool has_variable_length() const { return min_compound_length < max_compound_length; }

  int64_t cell_count = 0;
  int64_t token_count = 0;
  int64_t compound_count = 0;
  int64_t decomposable_count = 0;  ///< The compounds whose tokens are all cells too.
  int64_t extending_count = 0;     ///< The compounds with a token that is a cell too.
  int64_t sharing_count = 0;       ///< The compounds with a token that occurs in another cell.
  size_t min_compound_length = SIZE_MAX;
  size_t max_compound_length = 0;
  bool has_permutation = false;  ///< Whether two compounds have the same tokens in different orders.
  bool has_only_integers = true;
  bool ends_with_field = true;  ///< Whether each cell is a name and then a split or a number.
  const LabelText* first_compound = nullptr;
};

TokenStatistics::TokenStatistics(std::span<const LabelText> cells, std::string_view separator) {
  std::unordered_map<std::string_view, int64_t> count_by_token;
  std::unordered_set<std::string_view> single_tokens;
  std::vector<TokenList> compounds;
  for (const LabelText& cell : cells) {
    TokenList tokens = split_text(cell.text, separator);
    if (tokens.empty()) continue;
    ++cell_count;
    for (const std::string_view token : tokens) {
      if (count_by_token[token]++ == 0 && !parse_integer(token)) has_only_integers = false;
    }
    ends_with_field =
        ends_with_field && tokens.size() > 1 &&
        (!parse_split_name(tokens.back()).empty() || (tokens.size() == 2 && parse_number(tokens.back())));
    if (tokens.size() == 1) {
      single_tokens.insert(tokens.front());
      continue;
    }
    if (first_compound == nullptr) first_compound = &cell;
    compounds.push_back(std::move(tokens));
  }
  token_count = std::ssize(count_by_token);
  compound_count = std::ssize(compounds);
  std::map<TokenList, const TokenList*> compound_by_token_set;
  for (const TokenList& tokens : compounds) {
    const auto is_single = [&](std::string_view token) { return single_tokens.contains(token); };
    const bool is_negation = std::ranges::count(negation_words, to_lower_ascii(tokens.front())) > 0;
    decomposable_count += std::ranges::all_of(tokens, is_single) ? 1 : 0;
    extending_count += !is_negation && std::ranges::any_of(tokens, is_single) ? 1 : 0;
    sharing_count +=
        std::ranges::any_of(tokens, [&](std::string_view token) { return count_by_token[token] > 1; }) ? 1
                                                                                                       : 0;
    min_compound_length = std::min(min_compound_length, tokens.size());
    max_compound_length = std::max(max_compound_length, tokens.size());
    TokenList sorted_tokens = tokens;
    std::ranges::sort(sorted_tokens);
    has_permutation |=
        *compound_by_token_set.emplace(std::move(sorted_tokens), &tokens).first->second != tokens;
  }
}

// Returns which reading makes every label one of `class_names`, or nullopt if neither does.
std::optional<bool> match_class_names(std::span<const LabelText> cells, std::string_view separator,
                                      const std::vector<std::string>& class_names) {
  const std::unordered_set<std::string_view> names(class_names.begin(), class_names.end());
  const auto is_name = [&](std::string_view text) { return names.contains(text); };
  if (std::ranges::all_of(cells, is_name, &LabelText::text)) return false;
  const auto is_name_list = [&](const LabelText& cell) {
    return std::ranges::all_of(split_text(cell.text, separator), is_name);
  };
  return std::ranges::all_of(cells, is_name_list) ? std::optional(true) : std::nullopt;
}

}  // namespace

std::vector<std::string> split_labels(std::string_view cell, std::string_view separator) {
  if (std::optional<std::vector<std::string>> elements = parse_list_cell(cell)) return *std::move(elements);
  if (separator.empty()) return std::vector<std::string>(cell.empty() ? 0 : 1, std::string(cell));
  const TokenList tokens = split_text(cell, get_separator_text(separator));
  return {tokens.begin(), tokens.end()};
}

std::string detect_label_separator(std::span<const LabelText> cells) {
  if (std::ranges::any_of(cells,
                          [](const LabelText& cell) { return parse_list_cell(cell.text).has_value(); }))
    return "";
  for (const char* separator : {"|", ";", ",", "\t", "space"}) {
    if (contains_text(cells, get_separator_text(separator))) return separator;
  }
  return "";
}

bool detect_multiple_labels(const Table& table, size_t column, std::span<const LabelText> cells,
                            const std::vector<std::string>& class_names) {
  const std::string separator_name = detect_label_separator(cells);
  const std::string_view separator = get_separator_text(separator_name);
  if (separator.empty())
    return std::ranges::any_of(cells,
                               [](const LabelText& cell) { return parse_list_cell(cell.text).has_value(); });
  if (!class_names.empty()) return match_class_names(cells, separator, class_names).value_or(false);
  const TokenStatistics statistics(cells, separator);
  if (statistics.compound_count == 0) return false;
  const LabelText& example = *statistics.first_compound;

  const std::string name = table.column_names.empty() ? "" : to_lower_ascii(table.column_names[column]);
  const bool is_plural =
      name.ends_with("labels") || name == "tags" || name == "classes" || name == "categories";
  const bool has_more_cells_than_tokens = statistics.cell_count > statistics.token_count;
  const bool is_space = separator == " " || separator == "\t";
  if (is_space && table.delimiter == ' ' && !statistics.has_permutation &&
      (statistics.ends_with_field ||
       (statistics.compound_count == statistics.cell_count && !statistics.has_variable_length() &&
        statistics.cell_count >= statistics.token_count))) {
    fail_input(
        "{}: '{}' may be a label and a third column; keep only the path and the label, add a header row and "
        "commas, or set label_type "
        "to class if it is one class name",
        table.get_location(example.row), example.text);
  }
  if (statistics.has_only_integers) {
    if (separator != "," || table.delimiter == ',' || statistics.max_compound_length > 2) return true;
    fail_input(
        "{}: '{}' may be two labels or a number with a decimal comma; set label_type to multi_label or "
        "numeric",
        table.get_location(example.row), example.text);
  }
  if (!is_space && (separator != "," || !contains_text(cells, ", "))) return true;
  if (statistics.has_permutation && (is_plural || statistics.extending_count > 0)) return true;
  if (statistics.decomposable_count == statistics.compound_count &&
      (is_plural || !is_space || statistics.compound_count > 1))
    return true;
  if (is_plural && has_more_cells_than_tokens && statistics.has_variable_length()) return true;

  const bool is_ambiguous =
      statistics.has_permutation || name == "tags" ||
      2 * statistics.extending_count >= statistics.compound_count ||
      (has_more_cells_than_tokens && statistics.has_variable_length()) ||
      (!is_space && (is_plural || 2 * statistics.sharing_count >= statistics.compound_count));
  if (!is_ambiguous) return false;
  fail_input("{}: '{}' may be one class name or several labels; set label_type to class or multi_label",
             table.get_location(example.row), example.text);
}

}  // namespace headrace::tables
