// Reads a text file with one image per line: its path, a separator, and its transcription.

#include "data/sources/text/text_list.hpp"

#include <algorithm>
#include <array>
#include <unordered_set>
#include <utility>

#include "core/text/strings.hpp"
#include "core/text/table_reader.hpp"

namespace headrace {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view whitespace = " \t";
constexpr std::string_view separators = " \t,;";
constexpr size_t npos = std::string_view::npos;

struct Row {
  bool is_delimited() const { return remainder.starts_with(',') || remainder.starts_with(';'); }

  std::string path;
  std::string_view remainder;  ///< The separator and the text. It is empty if the text is missing.
  std::string_view text;
  bool is_path_quoted = false;
};

/// The path may contain separators, so it ends at the first one after an image extension.
std::optional<Row> parse_row(std::string_view line, const fs::path& root) {
  line.remove_prefix(line.find_first_not_of(whitespace));
  const auto split_row = [&](size_t end) {
    const std::string_view cell = line.substr(0, end);
    const std::optional<std::string> unquoted_path = parse_quoted_field(cell);
    Row row{
        unquoted_path.value_or(std::string(cell)), line.substr(cell.size()), {}, unquoted_path.has_value()};
    row.text = trim_text(row.remainder.substr(row.is_delimited() ? 1 : 0));
    std::ranges::replace(row.path, '\\', '/');
    return row;
  };
  const auto is_image_path_end = [&](size_t end) {
    const std::string_view path = line.substr(0, end);
    return has_image_extension(path.substr(0, path.size() - (path.ends_with('"') ? 1 : 0)));
  };
  const size_t tab_index = line.find('\t');
  if (tab_index != npos && is_image_path_end(tab_index)) return split_row(tab_index);
  for (size_t end = line.find_first_of(separators);; end = line.find_first_of(separators, end + 1)) {
    if (is_image_path_end(end)) return split_row(end);
    if (end == tab_index) break;
  }
  Row row = split_row(tab_index != npos ? tab_index : line.find(' '));
  std::error_code error;
  return fs::is_regular_file(root / row.path, error) ? std::optional(std::move(row)) : std::nullopt;
}

/// Calls `callback` for each line except the header and comments. The row is nullopt if it has no image path.
template <class Callback>
void for_each_row(const fs::path& path, const TextListLayout& layout, Callback callback) {
  LineReader lines(path, "");
  const fs::path root = path.parent_path();
  int64_t row_count = 0;
  bool may_be_header = layout.header_line_number == 0;
  for (std::string_view line = lines.read_line(); !line.empty() && row_count < layout.max_row_count;
       line = lines.read_line()) {
    if (trim_text(line, separators).empty() || line.starts_with("# ") ||
        lines.line_number() <= layout.header_line_number)
      continue;
    const std::optional<Row> row = parse_row(line, root);
    if (!row && line.starts_with('#')) continue;
    // A first row that contains a period is probably a file name, so it must not be skipped as a header.
    if (std::exchange(may_be_header, false) && !row && line.find('.') == npos) continue;
    ++row_count;
    callback(row, lines);
  }
}

enum class Quoting { none, csv, icdar };

/// Distinguishes the quotes that a spreadsheet or ICDAR's format adds from quotes that are part of the texts.
class QuoteDetector {
 public:
  void observe_row(const Row& row) {
    const std::optional<std::string> unquoted_text = parse_quoted_field(row.text);
    const bool has_comma = row.text.find(row.is_delimited() ? row.remainder.front() : ',') != npos;
    has_quoted_cell_ = has_quoted_cell_ || unquoted_text;
    has_bare_quote_ = has_bare_quote_ || (!unquoted_text && row.text.find('"') != npos);
    has_escapes_ = has_escapes_ || row.is_path_quoted || (unquoted_text && unquoted_text->find('"') != npos);
    quotes_match_commas_ = quotes_match_commas_ && unquoted_text.has_value() == has_comma;
    has_only_quoted_fields_ = has_only_quoted_fields_ && row.is_delimited() && unquoted_text;
    is_icdar_ = is_icdar_ && row.remainder.starts_with(',') && row.text.size() >= 2 &&
                row.text.starts_with('"') && row.text.ends_with('"');
    has_icdar_separator_ = has_icdar_separator_ || row.remainder.starts_with(", ");
  }

  Quoting get_quoting() const {
    if (is_icdar_ && (has_icdar_separator_ || has_bare_quote_)) return Quoting::icdar;
    const bool is_csv = has_quoted_cell_ && !has_bare_quote_ &&
                        (has_escapes_ || quotes_match_commas_ || has_only_quoted_fields_);
    return is_csv ? Quoting::csv : Quoting::none;
  }

 private:
  bool has_quoted_cell_ = false;
  bool has_bare_quote_ = false;
  bool has_escapes_ = false;
  bool quotes_match_commas_ = true;  ///< Excel quotes cells with a comma, whatever the separator.
  bool has_only_quoted_fields_ = true;
  bool is_icdar_ = true;
  bool has_icdar_separator_ = false;
};

// ICDAR's files put each text in quotes, and a backslash before each quote and backslash in it.
std::string unescape_icdar_text(std::string_view cell) {
  std::string text;
  for (size_t i = 1; i + 1 < cell.size(); ++i) {
    if (cell[i] == '\\' && i + 2 < cell.size() && (cell[i + 1] == '"' || cell[i + 1] == '\\')) ++i;
    text += cell[i];
  }
  return text;
}

std::string parse_text(const std::optional<Row>& row, Quoting quoting, const TextListLayout& layout,
                       const LineReader& lines) {
  if (!row)
    fail_input(
        "{}: this line does not start with an image's path and a separator; write the path, a tab and the "
        "text",
        lines.get_location());
  if (row->remainder.empty())
    fail_input("{}: no text follows the path; add the text, or only a tab for an empty text",
               lines.get_location());
  const std::optional<std::string> unquoted_text = quoting == Quoting::icdar ? unescape_icdar_text(row->text)
                                                   : quoting == Quoting::csv ? parse_quoted_field(row->text)
                                                                             : std::nullopt;
  const bool has_extra_field = row->is_delimited() && !unquoted_text && !layout.has_unquoted_commas &&
                               row->text.find(row->remainder.front()) != npos;
  if (has_extra_field || row->text.find('\t') != npos)
    fail_input(
        "{}: there is a third column; keep the path and the text, and put quotes around a text with a comma, "
        "or add a header row",
        lines.get_location());
  return unquoted_text.value_or(std::string(row->text));
}

// In Synth90k's lists, the second column is the zero-based number of a line in lexicon.txt.
tables::Table resolve_lexicon_indices(tables::Table table) {
  const fs::path lexicon_path = table.path.parent_path() / "lexicon.txt";
  bool has_synth90k_names = table.path.filename().string().starts_with("annotation");
  for (int64_t row = 0; row < table.get_row_count(); ++row) {
    const std::string_view index = table.get_cell(row, 1);
    if (index.empty() || index.find_first_not_of("0123456789") != npos) return table;
    has_synth90k_names =
        has_synth90k_names && strip_extension(table.get_cell(row, 0)).ends_with(fmt::format("_{}", index));
  }
  if (table.get_row_count() == 0) return table;
  if (!fs::is_regular_file(lexicon_path)) {
    if (!has_synth90k_names) return table;
    fail_input("{} has Synth90k's indices into lexicon.txt, but {} does not exist; add it",
               table.path.string(), lexicon_path.string());
  }
  std::map<int64_t, std::string_view> word_by_index;
  std::unordered_set<std::string_view> words;
  LineReader lines(lexicon_path);
  for (std::string_view word = lines.read_line(); !word.empty(); word = lines.read_line())
    words.insert(word_by_index[lines.line_number() - 1] = word);
  // The lexicon of a dataset of numbers lists its texts.
  if (!has_synth90k_names && std::ranges::all_of(table.get_sample_rows(), [&](int64_t row) {
        return words.contains(table.get_cell(row, 1));
      }))
    return table;

  tables::Table resolved_table(table.path);
  resolved_table.errors = table.errors;
  for (int64_t row = 0; row < table.get_row_count(); ++row) {
    const auto entry = word_by_index.find(parse_integer(table.get_cell(row, 1)).value_or(-1));
    if (entry != word_by_index.end()) {
      resolved_table.add_row(std::array{table.get_cell(row, 0), entry->second}, table.get_line_number(row));
    } else {
      resolved_table.errors.add(
          fmt::format("{}: {} is not the index of a word in {}; use the dataset's lexicon, or move it away "
                      "if the texts are numbers",
                      table.get_location(row), table.get_cell(row, 1), lexicon_path.string()));
    }
  }
  return resolved_table;
}

}  // namespace

bool has_second_column(const fs::path& list_path) {
  LineReader lines(list_path);
  for (std::string_view line = lines.read_line(); !line.empty(); line = lines.read_line()) {
    if (line.find('\t') != npos) return true;
    if (line.find('.') != npos && !line.starts_with('#') && !has_image_extension(trim_text(line, "\"")))
      return true;
  }
  return false;
}

tables::Table read_text_list(const fs::path& path, const TextListLayout& layout) {
  QuoteDetector quote_detector;
  for_each_row(path, layout, [&](const std::optional<Row>& row, const LineReader& /*lines*/) {
    if (row && !row->remainder.empty()) quote_detector.observe_row(*row);
  });
  const Quoting quoting = quote_detector.get_quoting();
  tables::Table table(path);
  for_each_row(path, layout, [&](const std::optional<Row>& row, const LineReader& lines) {
    table.errors.try_call([&] {
      const std::string text = parse_text(row, quoting, layout, lines);
      table.add_row(std::array<std::string_view, 2>{row->path, text}, lines.line_number());
      table.delimiter = row->remainder.front();
    });
  });
  if (quoting == Quoting::csv && whitespace.find(table.delimiter) != npos)
    table.warnings.emplace_back(
        "quotes around entire texts are treated as spreadsheet quoting, and are removed");
  return resolve_lexicon_indices(std::move(table));
}

}  // namespace headrace
