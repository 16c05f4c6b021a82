#pragma once

#include <string>
#include <string_view>

namespace headrace {

/// The number of colors that the CSS classes `c0`, `c1` and so on select.
constexpr size_t page_color_count = 10;

/// Returns a self-contained page, with no scripts and no links to other files. `body` is HTML.
std::string render_page(std::string_view title, std::string_view body);
/// Returns `body` under a heading, or an empty string if `body` is empty.
std::string render_section(std::string_view heading, std::string_view body);
/// Returns `html` as a paragraph in a muted color.
std::string render_note(std::string_view html);
/// Arranges `figures` in as many columns as fit. Returns an empty string if there are none.
std::string render_columns(std::string_view figures);

/// Returns `text` with the HTML special characters escaped.
std::string escape_html(std::string_view text);
/// Returns an `img` element that embeds the file.
std::string render_jpeg(std::string_view jpeg_bytes);

}  // namespace headrace
