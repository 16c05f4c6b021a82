#include "data/sources/text/text_direction.hpp"

#include <gtest/gtest.h>

#include "core/text/unicode.hpp"
#include "data/sources/text/text_source.hpp"

namespace headrace {
namespace {

// Two Hebrew words that end with a final mem, and an Arabic one that ends with a teh marbuta.
constexpr std::u32string_view hebrew_text = U"\u05E9\u05DC\u05D5\u05DD \u05E2\u05D5\u05DC\u05DD";
constexpr std::u32string_view arabic_text = U"\u0645\u062F\u0631\u0633\u0629";

bool infers_right_to_left(std::u32string_view text, const SourceOptions& options = {}) {
  Transcripts transcripts;
  for (int i = 0; i < 10; ++i) transcripts.add("a.png", to_utf8(text), "");
  const SourcePtr source =
      infer_text_direction(make_text_source("", "", std::move(transcripts), options), options);
  EXPECT_EQ(source->get_text(0), to_utf8(text));
  return is_text_right_to_left("auto", source->get_inferred_options());
}

TEST(TextDirection, IsInferredOnlyForLogicalOrder) {
  EXPECT_FALSE(infers_right_to_left(U"plain text"));
  for (const std::u32string_view text : {hebrew_text, arabic_text}) {
    EXPECT_TRUE(infers_right_to_left(text));
    EXPECT_FALSE(infers_right_to_left(std::u32string(text.rbegin(), text.rend())));
  }
}

TEST(TextDirection, FollowsTheOptionAndThenTheStoredDecision) {
  const ConfigNode stored_options = parse_yaml("{text_direction: rtl}", "");
  EXPECT_TRUE(infers_right_to_left(U"plain text", {.inferred_options = stored_options}));
  EXPECT_FALSE(infers_right_to_left(hebrew_text, {.inferred_options = parse_yaml("{}", "")}));
  EXPECT_FALSE(infers_right_to_left(hebrew_text, {.text_direction = "ltr"}));
  EXPECT_FALSE(is_text_right_to_left("ltr", stored_options));
  EXPECT_TRUE(is_text_right_to_left("rtl", {}));
}

}  // namespace
}  // namespace headrace
