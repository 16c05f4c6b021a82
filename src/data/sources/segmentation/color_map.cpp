#include "data/sources/segmentation/color_map.hpp"

#include <algorithm>
#include <array>
#include <charconv>
#include <unordered_map>

#include "core/error.hpp"
#include "core/options.hpp"
#include "core/text/table_reader.hpp"
#include "data/sources/segmentation/mask_color.hpp"
#include "image/annotation.hpp"

namespace headrace {
namespace {

namespace fs = std::filesystem;

// Color maps without a header are not tables: one line may mix these, as in "road:128,64,128::".
constexpr std::string_view separators = " \t,;:\"";

std::optional<fs::path> find_in_directory_or_parent(const fs::path& directory,
                                                    std::initializer_list<const char*> names) {
  for (const fs::path& search_directory : {directory, directory / ".."}) {
    for (const char* name : names) {
      std::error_code error;
      if (fs::is_regular_file(search_directory / name, error)) return search_directory / name;
    }
  }
  return {};
}

// Parses one gray value, "#rrggbb", or red, green and blue values.
std::optional<uint32_t> parse_color(std::span<const std::string_view> tokens) {
  uint32_t color = 0;
  if (tokens.size() == 1 && tokens[0].size() == 7 && tokens[0].starts_with('#')) {
    if (std::from_chars(tokens[0].begin() + 1, tokens[0].end(), color, 16).ptr != tokens[0].end()) return {};
    return __builtin_bswap32(color) >> 8;
  }
  if (tokens.size() != 1 && tokens.size() != 3) return {};
  for (size_t c = 0; c < 3; ++c) {
    const auto intensity = parse_integer(tokens[c % tokens.size()]);
    if (!intensity || *intensity < 0 || *intensity > 255) return {};
    color |= *intensity << 8 * c;
  }
  return color;
}

uint32_t parse_color_option(const std::string& name, const ConfigNode& color) {
  std::vector<std::string_view> tokens;
  if (color.kind == ConfigNode::Kind::scalar) tokens.push_back(color.text);
  for (const ConfigNode& item : color.items) tokens.push_back(item.text);
  if (const auto value = parse_color(tokens)) return *value;
  fail_input(
      "{}colors assigns class {} the color {}; use [red, green, blue] from 0 to 255, \"#rrggbb\" or one "
      "gray value",
      format_location(color), name, to_inline_yaml(color));
}

// One entry of a color map or a class table.
struct ClassEntry {
  std::string location;  // The prefix of error messages.
  std::string name;      // May be empty.
  std::optional<uint32_t> color;
  std::optional<int64_t> id;
};

// Entries without an id are numbered in order, and those with the same name share a class.
ColorMap build_color_map(const std::vector<ClassEntry>& entries) {
  ColorMap color_map;
  std::vector<std::string>& names = color_map.class_names;
  std::unordered_map<std::string_view, int64_t> label_by_name;
  for (const auto& [location, name, color, id] : entries) {
    const bool is_void_id = id && (*id < 0 || *id == get_default_ignore_index(std::ssize(entries) - 1));
    int64_t label = ColorMap::ignored_label;
    if (name != "ignore" && name != "__ignore__" && !is_void_id) {
      label = id             ? *id
              : name.empty() ? std::ssize(names)
                             : label_by_name.emplace(name, names.size()).first->second;
      if (label >= wide_ignore_label)
        fail_input("{}the class index is {}; use one below {}", location, label, wide_ignore_label);
      if (label >= std::ssize(names)) names.resize(label + 1);
      if (names[label].empty()) names[label] = name;
    }
    if (color && color_map.label_by_color.emplace(*color, label).first->second != label) {
      fail_input("{}the color {} is assigned to {} and to another class; use a distinct color for each class",
                 location, format_color(*color), name.empty() ? std::to_string(label) : name);
    }
  }
  for (size_t label = 0; label < names.size(); ++label) {
    if (names[label].empty()) names[label] = std::to_string(label);
  }
  return color_map;
}

// Removes the last token of `text` if `is_at_end` is set, and otherwise the first. Returns that token.
std::string_view remove_token(std::string_view& text, bool is_at_end) {
  const std::string_view token = is_at_end ? text.substr(text.find_last_of(separators) + 1)
                                           : text.substr(0, text.find_first_of(separators));
  text = trim_text(text.substr(is_at_end ? 0 : token.size(), text.size() - token.size()), separators);
  return token;
}

// Each line has a name and three numbers, in either order: "road:128,64,128::" or "128 64 128 road".
std::vector<ClassEntry> read_color_lines(const fs::path& path) {
  std::vector<ClassEntry> entries;
  LineReader lines(path, separators);
  for (auto line = lines.read_line(); !line.empty(); line = lines.read_line()) {
    const bool is_header = entries.empty() && line.find_first_of("0123456789") == std::string_view::npos;
    if (is_header || line.starts_with('#')) continue;
    ClassEntry& entry = entries.emplace_back(lines.get_location() + ": ");
    for (const bool is_at_end : {true, false}) {
      std::string_view name = line;
      std::array<std::string_view, 3> channels;
      for (int c = 0; c < 3; ++c) channels[is_at_end ? 2 - c : c] = remove_token(name, is_at_end);
      entry.name = name;
      entry.color = parse_color(channels);
      if (entry.color) break;
    }
    if (!entry.color) {
      fail_input("{}this line is \"{}\"; write a class's name, and its red, green and blue from 0 to 255",
                 entry.location, line);
    }
    // A number in a separate field could be an id or an alpha value.
    const std::string_view name = entry.name;
    const size_t first_delimiter = name.find_first_of(",;\t");
    if (first_delimiter != std::string_view::npos &&
        (parse_integer(trim_text(name.substr(0, first_delimiter))) ||
         parse_integer(trim_text(name.substr(name.find_last_of(",;\t") + 1))))) {
      fail_input(
          "{}this line has more than three numbers; add a header that names the columns, such as "
          "id,name,r,g,b",
          entry.location);
    }
  }
  return entries;
}

ColorMap read_color_file(const fs::path& path) {
  ColorMap color_map = read_class_table(path);
  return color_map.class_names.empty() ? build_color_map(read_color_lines(path)) : color_map;
}

}  // namespace

ColorMap read_class_table(const fs::path& path, int first_id) {
  TableReader table(path, detect_delimiter(path).value_or(' '));
  std::vector<std::string> header;
  try {
    if (table.read_row()) header.assign(table.get_fields().begin(), table.get_fields().end());
  } catch (const InputError&) {
    return {};  // The file is not a table.
  }
  const auto find_any_column = [&](std::initializer_list<std::string_view> names) -> std::optional<size_t> {
    for (const std::string_view name : names) {
      if (const auto column = find_column(header, name)) return column;
    }
    return {};
  };
  std::vector color_columns{find_any_column({"r", "red"}), find_any_column({"g", "green"}),
                            find_any_column({"b", "blue"})};
  std::erase(color_columns, std::nullopt);
  if (color_columns.size() != 3) color_columns = {find_any_column({"color", "colour", "hex"})};
  std::erase(color_columns, std::nullopt);
  const auto id_column = find_any_column(
      {"train_id", "id", "class_id", "label_id", "index", "idx", "class_index", "pixel_value"});
  auto name_column = find_any_column({"name", "class_name", "class", "label", "category"});
  for (size_t column = 0; !name_column && column < header.size(); ++column) {
    // An unnamed column is the row index that pandas writes.
    if (!header[column].empty() && column != id_column && std::ranges::count(color_columns, column) == 0)
      name_column = column;
  }
  if (color_columns.empty() && !id_column) return {};

  std::vector<ClassEntry> entries;
  while (table.read_row()) {
    const auto fields = table.get_fields();
    ClassEntry& entry = entries.emplace_back(table.get_location() + ": ");
    const auto get_field = [&](size_t column) { return column < fields.size() ? fields[column] : ""; };
    std::vector<std::string_view> channels;
    channels.reserve(color_columns.size());
    for (const auto& column : color_columns) channels.push_back(get_field(*column));
    entry.color = parse_color(channels);
    if (id_column) entry.id = parse_integer(get_field(*id_column));
    if (name_column) entry.name = get_field(*name_column);
    if ((!channels.empty() && !entry.color) || (id_column && !entry.id) || fields.size() > header.size()) {
      fail_input(
          "{}this row is \"{}\"; write the columns of the header, with an integer id, and red, green and "
          "blue from 0 to 255",
          entry.location, table.get_first_line());
    }
    if (entry.id) entry.id = std::max<int64_t>(*entry.id, -1) - first_id;
  }
  return build_color_map(entries);
}

ColorMap parse_color_map(const ConfigNode& colors) {
  std::vector<ClassEntry> entries;
  for (size_t i = 0; i < colors.items.size(); ++i) {
    const std::string name = colors.kind == ConfigNode::Kind::map ? colors.keys[i] : std::to_string(i);
    entries.push_back({format_location(colors.items[i]), name, parse_color_option(name, colors.items[i])});
  }
  return build_color_map(entries);
}

ColorMap ColorMap::load_color_map(const ConfigNode& colors, const fs::path& directory) {
  ColorMap color_map = parse_color_map(colors);
  color_map.is_gray_value_label = colors.text == "grey" || colors.text == "gray";
  if (colors.kind == ConfigNode::Kind::scalar && !color_map.is_gray_value_label) {
    color_map = read_color_file(colors.text);
    if (color_map.label_by_color.empty())
      fail_input("{} contains no colors; write a name, red, green and blue on each line", colors.text);
  }
  if (colors.kind == ConfigNode::Kind::null) {
    if (const auto file = find_in_directory_or_parent(
            directory, {"labelmap.txt", "class_dict.csv", "label_class_dict.csv", "label_colors.txt"})) {
      color_map = read_color_file(*file);
    } else if (const auto roboflow_file = find_in_directory_or_parent(directory, {"_classes.csv"})) {
      color_map = read_class_table(*roboflow_file);
    }
  }
  if (color_map.class_names.empty() || colors.kind == ConfigNode::Kind::list) {
    std::vector<std::string> names = find_class_names(directory);
    if (color_map.class_names.empty() || names.size() == color_map.class_names.size())
      color_map.class_names = std::move(names);
  }
  return color_map;
}

bool ColorMap::has_only_gray_colors() const {
  return !label_by_color.empty() &&
         std::ranges::all_of(label_by_color, [](const auto& entry) { return is_gray_color(entry.first); });
}

std::vector<std::string> find_class_names(const fs::path& directory,
                                          std::initializer_list<const char*> file_names) {
  std::vector<std::string> names;
  if (const auto file = find_in_directory_or_parent(directory, file_names)) {
    LineReader lines(*file);
    for (auto line = lines.read_line(); !line.empty(); line = lines.read_line()) {
      if (line != "__ignore__") names.emplace_back(line);
    }
  }
  return names;
}

}  // namespace headrace
