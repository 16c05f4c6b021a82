#include "core/text/bidi.hpp"

#include <fribidi/fribidi.h>

#include <algorithm>
#include <new>
#include <numeric>
#include <vector>

namespace headrace {
namespace {

constexpr int max_refinement_count = 4;

// A base character with its combining marks, which are reordered together.
struct Cluster {
  char32_t base = 0;
  std::u32string_view marks;
  size_t index = 0;        // The index in the line before any reordering.
  FriBidiLevel level = 0;  // The embedding level, which is odd in a right-to-left run.
};
using Line = std::vector<Cluster>;

Line split_clusters(std::u32string_view text) {
  Line line;
  for (size_t begin = 0, end = 1; begin < text.size(); begin = end++) {
    while (end < text.size() && fribidi_get_bidi_type(text[end]) == FRIBIDI_TYPE_NSM) ++end;
    line.push_back({text[begin], text.substr(begin + 1, end - begin - 1), line.size()});
  }
  return line;
}

std::vector<FriBidiCharType> get_bidi_types(const Line& line) {
  std::vector<FriBidiCharType> types;
  types.reserve(line.size());
  for (const Cluster& cluster : line) types.push_back(fribidi_get_bidi_type(cluster.base));
  return types;
}

FriBidiParType choose_paragraph_direction(const Line& line) {
  std::vector<FriBidiCharType> types = get_bidi_types(line);
  // Arabic-Indic digits make a line without letters, such as a date, right-to-left.
  std::erase_if(types, [](auto type) { return !FRIBIDI_IS_LETTER(type) && type != FRIBIDI_TYPE_AN; });
  const bool is_left_to_right =
      types.empty() || (types.front() == FRIBIDI_TYPE_LTR && types.back() == FRIBIDI_TYPE_LTR &&
                        2 * std::ranges::count(types, FRIBIDI_TYPE_LTR) > std::ssize(types));
  return is_left_to_right ? FRIBIDI_PAR_LTR : FRIBIDI_PAR_RTL;
}

// Sets the level of each cluster, treating `line` as logical order.
void resolve_levels(Line& line, FriBidiParType direction) {
  const std::vector<FriBidiCharType> types = get_bidi_types(line);
  std::vector<FriBidiBracketType> brackets;
  brackets.reserve(line.size());
  for (const Cluster& cluster : line) brackets.push_back(fribidi_get_bracket(cluster.base));
  std::vector<FriBidiLevel> levels(line.size());
  if (fribidi_get_par_embedding_levels_ex(types.data(), brackets.data(), std::ssize(line), &direction,
                                          levels.data()) == 0)
    throw std::bad_alloc();
  for (size_t i = 0; i < line.size(); ++i) line[i].level = levels[i];
}

// Reverses and mirrors the right-to-left runs. The levels move with their clusters, so a second call undoes
// the first.
Line reorder_by_levels(const Line& line, FriBidiParType direction,
                       const std::unordered_set<char32_t>& alphabet) {
  std::vector<FriBidiLevel> levels(line.size());
  std::ranges::transform(line, levels.begin(), &Cluster::level);
  std::vector<FriBidiStrIndex> indices(line.size());
  std::iota(indices.begin(), indices.end(), 0);
  if (fribidi_reorder_line(0, get_bidi_types(line).data(), std::ssize(line), 0, direction, levels.data(),
                           nullptr, indices.data()) == 0)
    throw std::bad_alloc();
  Line reordered_line;
  for (const FriBidiStrIndex index : indices) {
    Cluster& cluster = reordered_line.emplace_back(line[index]);
    FriBidiChar mirror = 0;
    if (FRIBIDI_LEVEL_IS_RTL(cluster.level) != 0 && fribidi_get_mirror_char(cluster.base, &mirror) != 0 &&
        alphabet.contains(cluster.base) && alphabet.contains(mirror))
      cluster.base = mirror;
  }
  return reordered_line;
}

std::u32string join_clusters(const Line& line) {
  std::u32string text;
  for (const Cluster& cluster : line) text.append(1, cluster.base).append(cluster.marks);
  return text;
}

}  // namespace

bool is_right_to_left_letter(char32_t character) {
  const FriBidiCharType type = fribidi_get_bidi_type(character);
  return type == FRIBIDI_TYPE_RTL || type == FRIBIDI_TYPE_AL;
}

std::u32string BidiConverter::convert_to_visual(std::u32string_view logical_text) const {
  Line line = split_clusters(logical_text);
  const FriBidiParType direction = choose_paragraph_direction(line);
  resolve_levels(line, direction);
  return join_clusters(reorder_by_levels(line, direction, alphabet_));
}

std::u32string BidiConverter::convert_to_logical(std::u32string_view visual_text) const {
  Line estimate = split_clusters(visual_text);
  const FriBidiParType direction = choose_paragraph_direction(estimate);
  resolve_levels(estimate, direction);
  // The algorithm has no inverse, since the level of a number or a sign depends on the letter that logically
  // precedes it. Each candidate therefore supplies the levels for the next, until it displays as the input.
  std::u32string logical_text;
  for (int i = 0; i < max_refinement_count; ++i) {
    Line candidate = reorder_by_levels(estimate, direction, alphabet_);
    logical_text = join_clusters(candidate);
    resolve_levels(candidate, direction);
    if (join_clusters(reorder_by_levels(candidate, direction, alphabet_)) == visual_text) break;
    for (const Cluster& cluster : candidate) estimate[cluster.index].level = cluster.level;
  }
  return logical_text;
}

}  // namespace headrace
