#include "tasks/text/ctc_tokenizer.hpp"

#include <algorithm>

#include "core/text/unicode.hpp"

namespace headrace {

CtcTokenizer::CtcTokenizer(const std::vector<std::string>& characters, bool is_right_to_left) {
  for (const std::string& entry : characters) characters_ += decode_utf8(entry);
  for (int64_t i = 0; i < std::ssize(characters_); ++i) label_by_character_.emplace(characters_[i], i + 1);
  if (is_right_to_left) bidi_converter_.emplace(characters_);
}

std::vector<int64_t> CtcTokenizer::encode(std::u32string_view text) const {
  std::vector<int64_t> labels;
  const std::u32string visual_text =
      bidi_converter_ ? bidi_converter_->convert_to_visual(text) : std::u32string(text);
  for (const char32_t character : visual_text) {
    if (const auto it = label_by_character_.find(character); it != label_by_character_.end())
      labels.push_back(it->second);
  }
  return labels;
}

std::string CtcTokenizer::decode(std::span<const int64_t> labels) const {
  std::u32string text;
  for (const int64_t label : labels) text += characters_.at(label - 1);
  return to_nfc(to_utf8(bidi_converter_ ? bidi_converter_->convert_to_logical(text) : text));
}

std::vector<int64_t> collapse_ctc_path(std::span<const int64_t> path) {
  std::vector<int64_t> labels;
  std::ranges::unique_copy(path, std::back_inserter(labels));
  std::erase(labels, 0);
  return labels;
}

}  // namespace headrace
