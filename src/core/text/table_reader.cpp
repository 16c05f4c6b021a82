#include "core/text/table_reader.hpp"

#include <csv.h>

#include <algorithm>

#include "core/error.hpp"
#include "core/text/strings.hpp"

namespace headrace {
namespace {

constexpr size_t delimiter_sample_line_count = 50;
constexpr size_t max_title_line_count = 7;

bool is_comment(std::string_view line) { return line.starts_with("# ") || line == "#"; }

std::optional<char> parse_delimiter_declaration(std::string_view line) {
  if (line.size() == 7 && line.front() == '"' && line.back() == '"') line = line.substr(1, 5);
  if (line.size() != 5 || !equals_ignoring_case(line.substr(0, 4), "sep=")) return {};
  return line.back();
}

// Returns the number of lines with as many fields as the header, which may follow a title, or 0 if there is
// none.
int64_t count_consistent_lines(std::span<const size_t> field_counts) {
  int64_t max_line_count = 0;
  for (size_t i = 0; i < std::min(field_counts.size(), max_title_line_count + 1); ++i) {
    const int64_t line_count = field_counts[i] < 2 ? 0 : std::ranges::count(field_counts, field_counts[i]);
    if (i == 0 || 2 * line_count > std::ssize(field_counts))
      max_line_count = std::max(max_line_count, line_count);
  }
  return max_line_count;
}

std::string normalize_column_name(std::string_view name) {
  std::string normalized_name = to_lower_ascii(name);
  std::erase_if(normalized_name,
                [](char character) { return character == ' ' || character == '-' || character == '_'; });
  return normalized_name;
}

}  // namespace

/// Collects the fields that libcsv reports for one row.
class TableReader::Parser {
 public:
  explicit Parser(char delimiter) {
    csv_init(&state_, CSV_STRICT);
    csv_set_delim(&state_, delimiter);
  }
  Parser(const Parser&) = delete;
  Parser& operator=(const Parser&) = delete;
  ~Parser() { csv_free(&state_); }

  /// Discards the previous row, even if it is incomplete.
  void start_row() {
    if (!is_row_complete_) csv_fini(&state_, nullptr, nullptr, nullptr);
    is_row_complete_ = false;
    text_.clear();
    end_offsets_.clear();
  }

  /// Parses `line` and a line break. Returns false if text follows the closing quote of a field.
  bool parse_line(std::string_view line) {
    for (line.remove_prefix(parse_text(line)); !line.empty(); line.remove_prefix(parse_text(line))) {
      if (state_.quoted != 0) return false;
      // Strict mode also stops at a quote in an unquoted field, which is unambiguous.
      csv_set_opts(&state_, 0);
      parse_text(line.substr(0, 1));
      csv_set_opts(&state_, CSV_STRICT);
      line.remove_prefix(1);
    }
    parse_text("\n");
    return true;
  }

  bool is_row_complete() const { return is_row_complete_; }
  bool is_row_empty() const { return text_.empty(); }
  /// Returns the number of fields that have started, which includes an unterminated one.
  size_t get_field_count() const { return end_offsets_.size() + (is_row_complete_ ? 0 : 1); }

  void get_fields(std::vector<std::string_view>& fields) const {
    fields.clear();
    size_t begin = 0;
    for (const size_t end : end_offsets_) {
      fields.emplace_back(text_.data() + begin, end - begin);
      begin = end;
    }
  }

 private:
  /// Returns the number of bytes that libcsv accepted.
  size_t parse_text(std::string_view text) {
    const auto add_field = [](void* data, size_t size, void* context) {
      auto* parser = static_cast<Parser*>(context);
      parser->text_.append(static_cast<const char*>(data), size);
      parser->end_offsets_.push_back(parser->text_.size());
    };
    const auto end_row = [](int /*terminator*/, void* context) {
      static_cast<Parser*>(context)->is_row_complete_ = true;
    };
    return csv_parse(&state_, text.data(), text.size(), add_field, end_row, this);
  }

  csv_parser state_{};
  std::string text_;
  std::vector<size_t> end_offsets_;
  bool is_row_complete_ = true;
};

std::optional<char> detect_delimiter(const std::filesystem::path& path) {
  LineReader lines(path, "");
  std::vector<std::string_view> sample_lines;
  while (sample_lines.size() < delimiter_sample_line_count) {
    const std::string_view line = lines.read_line();
    if (line.empty()) break;
    if (lines.line_number() == 1 && parse_delimiter_declaration(line)) return line[line.find('=') + 1];
    if (!is_comment(line) && !trim_text(line).empty()) sample_lines.push_back(line);
  }
  if (sample_lines.empty()) return {};

  std::optional<char> best_delimiter;
  int64_t best_line_count = 0;
  for (const char delimiter : {'\t', ',', ';'}) {
    TableReader::Parser parser(delimiter);
    std::vector<size_t> field_counts;
    for (const std::string_view line : sample_lines) {
      parser.start_row();
      parser.parse_line(line);
      field_counts.push_back(parser.get_field_count());
    }
    const int64_t line_count = count_consistent_lines(field_counts);
    if (line_count == 0) continue;
    // In "a.png;1,5", the later candidate is part of a value. A tab rarely is.
    const bool wins_tie = line_count == best_line_count && best_delimiter != '\t' &&
                          sample_lines.front().find(delimiter) < sample_lines.front().find(*best_delimiter);
    if (line_count > best_line_count || wins_tie) {
      best_delimiter = delimiter;
      best_line_count = line_count;
    }
  }
  return best_delimiter;
}

std::optional<std::string> parse_quoted_field(std::string_view text) {
  if (text.size() < 2 || text.front() != '"' || text.back() != '"') return {};
  TableReader::Parser parser('\0');
  parser.start_row();
  std::vector<std::string_view> fields;
  if (!parser.parse_line(text) || !parser.is_row_complete()) return {};
  parser.get_fields(fields);
  return std::string(fields.front());
}

std::vector<std::string_view> split_text(std::string_view text, std::string_view separator) {
  std::vector<std::string_view> parts;
  while (!text.empty()) {
    const size_t end = std::min(text.find(separator), text.size());
    if (const std::string_view part = trim_text(text.substr(0, end)); !part.empty()) parts.push_back(part);
    text.remove_prefix(std::min(end + separator.size(), text.size()));
  }
  return parts;
}

std::optional<size_t> find_column(std::span<const std::string> header, std::string_view name) {
  auto column = std::ranges::find(header, name);
  if (column == header.end())
    column = std::ranges::find(header, normalize_column_name(name), normalize_column_name);
  return column == header.end() ? std::nullopt : std::optional<size_t>(column - header.begin());
}

TableReader::TableReader(const std::filesystem::path& path)
    : TableReader(path, detect_delimiter(path).value_or(',')) {}

TableReader::TableReader(const std::filesystem::path& path, char delimiter)
    : path_(path), delimiter_(delimiter), lines_(path, ""), parser_(std::make_unique<Parser>(delimiter)) {}

TableReader::~TableReader() = default;

bool TableReader::read_row() {
  fields_.clear();
  while (!(first_line_ = lines_.read_line()).empty()) {
    line_number_ = lines_.line_number();
    if (is_comment(first_line_) || trim_text(first_line_).empty()) continue;
    if (line_number_ == 1 && parse_delimiter_declaration(first_line_)) continue;
    parse_row();
    if (parser_->is_row_empty()) continue;
    parser_->get_fields(fields_);
    return true;
  }
  return false;
}

void TableReader::parse_row() {
  parser_->start_row();
  size_t row_bytes = first_line_.size();
  for (std::string_view line = first_line_; parser_->parse_line(line);) {
    if (parser_->is_row_complete()) return;
    const int64_t previous_line_number = lines_.line_number();
    line = lines_.read_line();
    if (line.empty()) fail_input("{}: a quoted field has no closing quote; add it", get_location());
    const int64_t line_break_count = lines_.line_number() - previous_line_number;
    row_bytes += line_break_count + line.size();
    if (row_bytes > max_row_bytes) {
      fail_input(
          "{}: the row is over the limit of {} bytes; check that each quoted field has a closing quote",
          get_location(), max_row_bytes);
    }
    // `LineReader` skips empty lines, which are part of the quoted field.
    for (int64_t i = 1; i < line_break_count; ++i) parser_->parse_line("");
  }
  fail_input(
      "{}: text follows the closing quote of a field; quote the whole field, and double each quote in it",
      get_location());
}

std::string TableReader::get_location() const { return fmt::format("{}:{}", path_, line_number_); }

}  // namespace headrace
