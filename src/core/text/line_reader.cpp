#include "core/text/line_reader.hpp"

#include <iconv.h>
#include <utf8proc.h>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <memory>

#include "core/error.hpp"

namespace headrace {
namespace {

// Up to this size, reading a file is faster than memory-mapping it.
constexpr size_t max_unmapped_file_bytes = 65536;
// A UTF-16 file is converted entirely before its first line is read.
constexpr size_t max_utf16_bytes = size_t{1} << 29;

std::string convert_utf16_to_utf8(std::string_view text, const std::filesystem::path& path) {
  if (text.size() > max_utf16_bytes)
    fail_input("{} is over the limit of {} bytes for UTF-16; save it as UTF-8", path.string(),
               max_utf16_bytes);
  iconv_t descriptor = iconv_open("UTF-8", "UTF-16");
  if (reinterpret_cast<intptr_t>(descriptor) == -1)
    fail_input("{} is UTF-16, which this system cannot convert; save it as UTF-8", path.string());
  const std::unique_ptr<void, decltype(&iconv_close)> converter(descriptor, iconv_close);
  std::string utf8_text(text.size() / 2 * 3, '\0');
  char* in = const_cast<char*>(text.data());
  char* out = utf8_text.data();
  size_t remaining_input_bytes = text.size();
  size_t remaining_output_bytes = utf8_text.size();
  iconv(converter.get(), &in, &remaining_input_bytes, &out, &remaining_output_bytes);
  if (remaining_input_bytes != 0)
    fail_input("{} has a UTF-16 byte-order mark, but is not valid UTF-16; save it as UTF-8", path.string());
  utf8_text.resize(utf8_text.size() - remaining_output_bytes);
  return utf8_text;
}

}  // namespace

TextFile::TextFile(const std::filesystem::path& path) {
  const InputFile file(path.c_str());
  if (file.size() <= max_unmapped_file_bytes) {
    storage_.resize(file.size());
    file.read_all(storage_.data());
    text_ = storage_;
  } else {
    text_ = as_text(mapped_file_.emplace(path).bytes());
  }
  if (text_.starts_with("\xff\xfe") || text_.starts_with("\xfe\xff"))
    text_ = storage_ = convert_utf16_to_utf8(text_, path);
  if (text_.starts_with("\xef\xbb\xbf")) text_.remove_prefix(3);
}

LineReader::LineReader(const std::filesystem::path& path, std::string_view trim_characters)
    : path_(path), trim_characters_(trim_characters), file_(path), remaining_text_(file_.text()) {}

std::string_view LineReader::read_line() {
  while (!remaining_text_.empty()) {
    const std::string_view window = remaining_text_.substr(0, max_line_bytes + 1);
    const size_t end =
        std::ranges::find_if(window, [](char character) { return character == '\n' || character == '\r'; }) -
        window.begin();
    std::string_view line = window.substr(0, end);
    remaining_text_.remove_prefix(
        std::min(end + (remaining_text_.substr(end).starts_with("\r\n") ? 2 : 1), remaining_text_.size()));
    ++line_number_;
    if (end > max_line_bytes && line.find('\0') == std::string_view::npos)
      fail_input("{}: the line is over the limit of {} bytes", get_location(), max_line_bytes);
    if (line.find('\0') != std::string_view::npos || !is_utf8(line))
      fail_input("{}: this is not UTF-8 text; if the file is text, save it as UTF-8", get_location());
    // Concatenated files contain a byte-order mark at the start of each original file.
    if (line.starts_with("\xef\xbb\xbf")) line.remove_prefix(3);
    line = trim_text(line, trim_characters_);
    if (!line.empty()) return line;
  }
  return {};
}

std::string LineReader::get_location() const { return fmt::format("{}:{}", path_, line_number_); }

std::string_view trim_text(std::string_view text, std::string_view trim_characters) {
  text.remove_prefix(std::min(text.find_first_not_of(trim_characters), text.size()));
  return text.substr(0, text.find_last_not_of(trim_characters) + 1);
}

bool is_utf8(std::string_view text) {
  for (ByteSpan remaining_bytes = as_bytes(text); !remaining_bytes.empty();) {
    utf8proc_int32_t code_point = 0;
    const auto sequence_bytes =
        remaining_bytes[0] < 0x80
            ? 1
            : utf8proc_iterate(remaining_bytes.data(), std::ssize(remaining_bytes), &code_point);
    if (sequence_bytes < 0) return false;
    remaining_bytes = remaining_bytes.subspan(sequence_bytes);
  }
  return true;
}

std::optional<double> parse_number(std::string_view text) {
  if (text.starts_with('+') && !text.starts_with("+-")) text.remove_prefix(1);
  double value = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), value);
  return error == std::errc() && end == text.end() && std::isfinite(value) ? std::optional(value)
                                                                           : std::nullopt;
}

std::optional<int64_t> parse_integer(std::string_view text) {
  const std::optional<double> value = parse_number(text);
  const bool is_integer = value && std::abs(*value) < 1e15 && *value == std::floor(*value);
  return is_integer ? std::optional(static_cast<int64_t>(*value)) : std::nullopt;
}

}  // namespace headrace
