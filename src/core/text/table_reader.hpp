#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "core/text/line_reader.hpp"

// Reads CSV and TSV files with libcsv. Every function here throws InputError for invalid input.

namespace headrace {

/// The limit on the size of a row, including all lines of its quoted fields.
constexpr size_t max_row_bytes = max_line_bytes;

/// Returns the delimiter that Excel's `sep=` line declares. Otherwise, returns the one of tab, comma and
/// semicolon that splits the first rows most consistently, or nullopt if none splits the first row or, after
/// a title, most rows.
std::optional<char> detect_delimiter(const std::filesystem::path& path);

/// Returns the content of `text` if it is exactly one quoted field, and otherwise nullopt.
std::optional<std::string> parse_quoted_field(std::string_view text);

/// Returns the nonempty parts of `text` between occurrences of `separator`, without surrounding spaces.
std::vector<std::string_view> split_text(std::string_view text, std::string_view separator);

/// Returns the index of the first column in `header` that has `name`. An exact match is preferred; otherwise
/// ASCII case, spaces, hyphens and underscores are ignored, so "Image ID" matches "image_id".
std::optional<size_t> find_column(std::span<const std::string> header, std::string_view name);

/// Reads the rows of an RFC 4180 table, in the encodings and line endings that `LineReader` supports.
///
/// Spaces around a field are removed, unless they are inside quotes. A quote inside an unquoted field is
/// literal. A line break inside a quoted field becomes "\n". The reader skips the `sep=` line, rows whose
/// fields are all empty, and comment lines, which start with "# ". It does not treat a header specially.
class TableReader {
 public:
  /// Uses the result of `detect_delimiter`, or a comma.
  explicit TableReader(const std::filesystem::path& path);
  TableReader(const std::filesystem::path& path, char delimiter);
  ~TableReader();

  /// Reads the next row, and returns false at the end of the file. After an InputError for malformed quotes,
  /// the next call continues with the following line.
  bool read_row();

  /// Returns the fields of the current row. They are valid until the next call of `read_row`.
  std::span<const std::string_view> get_fields() const { return fields_; }
  /// Returns the unparsed first line of the current row. It is valid for the lifetime of the reader.
  std::string_view get_first_line() const { return first_line_; }
  char get_delimiter() const { return delimiter_; }
  /// Returns the 1-based number of the line on which the current row starts.
  int64_t get_line_number() const { return line_number_; }
  /// Returns "path:line_number" of the current row, for error messages.
  std::string get_location() const;

 private:
  class Parser;
  friend std::optional<std::string> parse_quoted_field(std::string_view text);
  friend std::optional<char> detect_delimiter(const std::filesystem::path& path);

  void parse_row();

  std::string path_;
  char delimiter_;
  LineReader lines_;
  std::unique_ptr<Parser> parser_;
  std::vector<std::string_view> fields_;
  std::string_view first_line_;
  int64_t line_number_ = 0;
};

}  // namespace headrace
