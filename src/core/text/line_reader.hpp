#pragma once

#include <optional>

#include "core/file_io.hpp"

// Readers for text files in common encodings. Every function here throws InputError for invalid input.

namespace headrace {

constexpr size_t max_line_bytes = 65536;

/// The contents of a text file as UTF-8, without a byte-order mark. A UTF-16 file with a byte-order mark is
/// converted.
class TextFile {
 public:
  explicit TextFile(const std::filesystem::path& path);
  /// Returns the contents, which are not validated as UTF-8.
  std::string_view text() const { return text_; }

 private:
  std::optional<MappedFile> mapped_file_;
  std::string storage_;
  std::string_view text_;
};

/// Reads the lines of a text file with LF, CRLF or CR line endings. Each line is valid UTF-8 of at most
/// `max_line_bytes`, and remains valid for the lifetime of the reader.
class LineReader {
 public:
  /// `trim_characters` are removed from both ends of each line.
  explicit LineReader(const std::filesystem::path& path, std::string_view trim_characters = " \t");

  /// Returns the next nonblank line, or an empty string at the end of the file.
  std::string_view read_line();
  /// Returns the 1-based number of the last line that was read.
  int64_t line_number() const { return line_number_; }
  /// Returns "path:line_number" of the last line that was read, for error messages.
  std::string get_location() const;

 private:
  std::string path_;
  std::string_view trim_characters_;
  TextFile file_;
  std::string_view remaining_text_;
  int64_t line_number_ = 0;
};

/// Returns `text` without its leading and trailing `trim_characters`.
std::string_view trim_text(std::string_view text, std::string_view trim_characters = " \t");
bool is_utf8(std::string_view text);

/// Parses all of `text` as a finite number, such as "-1", "+.5" or "1E-04". Returns nullopt on failure.
std::optional<double> parse_number(std::string_view text);
/// Parses all of `text` as an integer. It also accepts "7.0", "007" and "1.2E+01", which spreadsheets write.
std::optional<int64_t> parse_integer(std::string_view text);

}  // namespace headrace
