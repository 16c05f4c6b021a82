#include "data/sources/text/text_direction.hpp"

#include <algorithm>

#include "core/text/bidi.hpp"
#include "core/text/unicode.hpp"
#include "data/sources/forwarding_source.hpp"

namespace headrace {
namespace {

constexpr std::string_view option_key = "text_direction";
constexpr int64_t max_sampled_line_count = 2000;
// These letters occur only at the end of a word: Hebrew's final kaf, mem, nun, pe and tsadi, and Arabic's teh
// marbuta.
constexpr std::u32string_view word_final_letters = U"\u05DA\u05DD\u05DF\u05E3\u05E5\u0629";
// The evidence for visual order: words that start with such a letter, and their ratio to those that end so.
constexpr int64_t min_reversed_word_count = 8;
constexpr int64_t min_reversed_word_ratio = 4;

class RightToLeftSource : public ForwardingSource {
 public:
  using ForwardingSource::ForwardingSource;

  ConfigNode get_inferred_options() const override {
    ConfigNode options = parent().get_inferred_options();
    options[option_key] = ConfigNode::make_scalar("rtl");
    return options;
  }
};

// Returns whether the transcriptions were reversed in advance, as other CTC trainers require.
bool is_stored_in_visual_order(const Source& source) {
  const int64_t line_count = std::min(source.size(), max_sampled_line_count);
  int64_t reversed_word_count = 0;
  int64_t logical_word_count = 0;
  for (int64_t line_index = 0; line_index < line_count; ++line_index) {
    const std::u32string text =
        U' ' + decode_utf8(source.get_text(line_index * source.size() / line_count)) + U' ';
    for (size_t i = 1; i + 1 < text.size(); ++i) {
      if (word_final_letters.find(text[i]) == std::u32string_view::npos) continue;
      reversed_word_count += text[i - 1] == U' ' && text[i + 1] != U' ' ? 1 : 0;
      logical_word_count += text[i - 1] != U' ' && text[i + 1] == U' ' ? 1 : 0;
    }
  }
  return reversed_word_count >=
         std::max(min_reversed_word_count, min_reversed_word_ratio * logical_word_count);
}

bool has_right_to_left_text(const Source& source) {
  const auto is_right_to_left_entry = [](const std::string& entry) {
    return std::ranges::any_of(decode_utf8(entry), is_right_to_left_letter);
  };
  return std::ranges::any_of(source.get_class_names(), is_right_to_left_entry) &&
         !is_stored_in_visual_order(source);
}

}  // namespace

std::string parse_text_direction(Options& options) {
  return options.get_choice(option_key, "auto", {"auto", "ltr", "rtl"},
                            "for text: rtl trains in visual order and predicts in logical order; ltr keeps "
                            "the stored order; auto infers it from the training set");
}

bool is_text_right_to_left(std::string_view text_direction, const ConfigNode& inferred_options) {
  const ConfigNode* inferred_direction = inferred_options.find(option_key);
  if (text_direction == "auto" && inferred_direction != nullptr) return inferred_direction->text == "rtl";
  return text_direction == "rtl";
}

SourcePtr infer_text_direction(SourcePtr source, const SourceOptions& options) {
  if (!source->get_target_fields().has_text || options.text_direction != "auto") return source;
  // Stored options without the key mean that the training set was not reordered.
  const bool is_right_to_left = options.inferred_options.kind == ConfigNode::Kind::null
                                    ? has_right_to_left_text(*source)
                                    : is_text_right_to_left("auto", options.inferred_options);
  return is_right_to_left ? std::make_shared<RightToLeftSource>(std::move(source)) : source;
}

}  // namespace headrace
