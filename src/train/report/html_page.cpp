#include "train/report/html_page.hpp"

#include <fmt/core.h>

#include <cstdint>

namespace headrace {
namespace {

constexpr std::string_view html_head = R"(<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="generator" content="headrace">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'; img-src data:">
<style>
:root { color-scheme: light dark; --faint: #8882; --rule: #8885; --soft: #777; }
body { font: 15px/1.45 system-ui, sans-serif; max-width: 1160px; margin: 2rem auto; padding: 0 1rem; }
h1 { margin: 0; font-size: 1.6rem; overflow-wrap: anywhere; }
h2 { margin: 2rem 0 .7rem; font-size: 1.15rem; }
.columns { display: grid; gap: 1rem; grid-template-columns: repeat(auto-fill, minmax(min(320px, 100%), 1fr)); }
.tiles { display: flex; flex-wrap: wrap; gap: .7rem; margin-top: 1rem; }
.tiles div, figure, pre { border: 1px solid var(--rule); border-radius: 6px; padding: .6rem .9rem; margin: 0; }
.tiles b { display: block; font-size: 1.3rem; }
figcaption span { margin-left: .8em; font-size: .85em; display: inline-block; overflow-wrap: anywhere; }
.example { overflow-wrap: anywhere; }
.example img { display: block; max-width: 100%; min-width: 128px; margin-bottom: .4rem; }
.example.wrong { border-color: #d23c3c; }
.example.wrong b { color: #d23c3c; }
.compact .columns { grid-template-columns: repeat(auto-fill, minmax(170px, 1fr)); }
.compact img { width: 100%; aspect-ratio: 1; object-fit: contain; }
.example .swatch { margin: 0 .8em 0 0; }
.swatch i { display: inline-block; width: .8em; height: .8em; margin-right: .3em; border: 1px solid var(--rule); }
.map { max-width: 760px; }
.map circle { opacity: .75; }
.strip { display: flex; gap: .4rem; margin-bottom: .6rem; font-size: 12px; }
.strip div { flex: 0 1 8rem; min-width: 0; overflow-wrap: anywhere; }
.strip div:first-child { margin-right: .8rem; }
.strip img { display: block; width: 100%; aspect-ratio: 1; object-fit: contain; }
.reconstructions img { width: 100%; }
.scroll { max-height: 46rem; overflow: auto; }
.note { color: var(--soft); margin: 0 0 .6rem; }
.numbers td, .numbers thead th + th { text-align: right; white-space: nowrap; font-variant-numeric: tabular-nums; }
.numbers tbody tr { border-top: 1px solid var(--faint); }
.numbers tbody th, .matrix tbody th { color: inherit; max-width: 20rem; overflow: hidden; text-overflow: ellipsis; }
.matrix td { padding: .3rem .4rem; min-width: 1.6rem; text-align: center; white-space: nowrap; font-size: 13px; border: 1px solid var(--faint); }
.matrix th { padding: .2rem .4rem; text-align: right; }
.matrix thead th { vertical-align: bottom; text-align: center; }
.matrix thead span { writing-mode: vertical-rl; rotate: 180deg; max-height: 10rem; overflow: hidden; text-overflow: ellipsis; }
.example small { color: var(--soft); }
svg text { font-size: 11px; fill: var(--soft); }
.grid { stroke: var(--faint); }
polyline { fill: none; stroke: currentColor; stroke-width: 1.6; stroke-linejoin: round; }
circle { fill: currentColor; }
.c0 { color: #2b7bd6; }
.c1 { color: #d9690f; }
.c2 { color: #2e9e4f; }
.c3 { color: #d23c3c; }
.c4 { color: #9166c9; }
.c5 { color: #9c6b4e; }
.c6 { color: #d957ab; }
.c7 { color: #808080; }
.c8 { color: #9a9a14; }
.c9 { color: #14a3b3; }
table { border-collapse: collapse; }
th, td { padding: .2rem 1.2rem .2rem 0; text-align: left; vertical-align: top; overflow-wrap: anywhere; }
th { font-weight: normal; color: var(--soft); white-space: nowrap; }
.time td { text-align: right; white-space: nowrap; font-variant-numeric: tabular-nums; }
.time td:last-child { width: 100%; padding-right: 0; }
.time div { height: .9rem; margin-top: .2rem; background: #2b7bd6; border-radius: 2px; }
pre { white-space: pre-wrap; overflow-wrap: anywhere; font-size: 13px; }
ol { columns: 14rem; padding-left: 3rem; overflow-wrap: anywhere; }
li { margin-right: 3rem; }
</style>
)";

std::string encode_base64(std::string_view bytes) {
  constexpr std::string_view alphabet = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
  std::string text;
  for (size_t offset = 0; offset < bytes.size(); offset += 3) {
    const std::string_view group = bytes.substr(offset, 3);
    unsigned bits = 0;
    for (size_t i = 0; i < group.size(); ++i) bits |= static_cast<uint8_t>(group[i]) << (16 - 8 * i);
    for (size_t i = 0; i < 4; ++i) text += i <= group.size() ? alphabet[bits >> (18 - 6 * i) & 63] : '=';
  }
  return text;
}

}  // namespace

std::string render_page(std::string_view title, std::string_view body) {
  return fmt::format("{0}<title>{1}</title>\n<h1>{1}</h1>\n{2}</html>\n", html_head, escape_html(title),
                     body);
}

std::string render_section(std::string_view heading, std::string_view body) {
  return body.empty() ? "" : fmt::format("<h2>{}</h2>\n{}\n", escape_html(heading), body);
}

std::string render_note(std::string_view html) { return fmt::format(R"(<p class="note">{}</p>)", html); }

std::string render_columns(std::string_view figures) {
  return figures.empty() ? "" : fmt::format(R"(<div class="columns">{}</div>)", figures);
}

std::string escape_html(std::string_view text) {
  std::string escaped_text;
  for (const char character : text) {
    const bool needs_escape = std::string_view("&<>\"'").find(character) != std::string_view::npos;
    escaped_text +=
        needs_escape ? fmt::format("&#{};", static_cast<int>(character)) : std::string(1, character);
  }
  return escaped_text;
}

std::string render_jpeg(std::string_view jpeg_bytes) {
  return fmt::format(R"(<img alt="" src="data:image/jpeg;base64,{}">)", encode_base64(jpeg_bytes));
}

}  // namespace headrace
