#include "core/text/table_reader.hpp"

#include <random>

#include "support/helpers.hpp"

namespace headrace::testing {
namespace {

using Rows = std::vector<std::vector<std::string>>;

Rows parse_table(std::string_view text) {
  const TemporaryDirectory directory;
  Rows rows;
  for (TableReader table(directory.write("table.csv", text)); table.read_row();)
    rows.emplace_back(table.get_fields().begin(), table.get_fields().end());
  return rows;
}

TEST(TableReader, ReadsQuotedFields) {
  EXPECT_EQ(parse_table("a,b\r\n\"x,\"\"y\"\"\", \"one\r\n\r\n# two\" \r\n5\" disk,\r\n"),
            (Rows{{"a", "b"}, {"x,\"y\"", "one\n\n# two"}, {"5\" disk", ""}}));
}

TEST(TableReader, DetectsDelimiter) {
  EXPECT_EQ(parse_table("a.png;1,5\nb.png;2,5\n"), (Rows{{"a.png", "1,5"}, {"b.png", "2,5"}}));
  EXPECT_EQ(parse_table("a.png,x;y\nb.png,x\n"), (Rows{{"a.png", "x;y"}, {"b.png", "x"}}));
  EXPECT_EQ(parse_table("a,1.png\t\tx\n"), (Rows{{"a,1.png", "", "x"}}));
  EXPECT_EQ(parse_table("\xef\xbb\xbfsep=|\r\na,b|c\r\n"), (Rows{{"a,b", "c"}}));
  const TemporaryDirectory directory;
  EXPECT_EQ(detect_delimiter(directory.write("list.txt", "# path, label\na.png 1\n")), std::nullopt);
}

TEST(TableReader, SkipsCommentsAndEmptyRows) {
  EXPECT_EQ(parse_table("# \"comment\n,,\n \n#ff0000,road\n"), (Rows{{"#ff0000", "road"}}));
}

TEST(TableReader, ReportsLineNumberAndContinuesAfterMalformedRow) {
  const TemporaryDirectory directory;
  TableReader table(directory.write("table.csv", "a,\"b\nc\"\nd,\"e\"f\ng,h\ni,\"j\n"));
  EXPECT_TRUE(table.read_row());
  EXPECT_THAT(get_input_error([&] { table.read_row(); }), HasSubstr("table.csv:3: text follows"));
  EXPECT_TRUE(table.read_row());
  EXPECT_THAT(table.get_fields(), ::testing::ElementsAre("g", "h"));
  EXPECT_THAT(get_input_error([&] { table.read_row(); }), HasSubstr("table.csv:5: a quoted field has no"));
}

TEST(TableReader, RejectsRowOverLimit) {
  EXPECT_THAT(get_input_error([] { parse_table("a,\"b" + std::string(max_row_bytes, '\n') + "c\"\n"); }),
              HasSubstr("table.csv:1: the row is over the limit"));
}

TEST(TableReader, RoundTripsRandomQuotedFields) {
  std::mt19937 generator(1);
  for (const char delimiter : {',', ';', '\t'}) {
    Rows expected{{"a", "b"}};
    std::string text = fmt::format("a{}b\n", delimiter);
    for (int row = 0; row < 200; ++row) {
      for (std::string& field : expected.emplace_back(2)) {
        text += '"';
        for (size_t remaining_count = 1 + generator() % 6; remaining_count > 0; --remaining_count) {
          field += "x \t\n\",;#"[generator() % 8];
          text.append(field.back() == '"' ? 2 : 1, field.back());
        }
        text += {'"', delimiter};
      }
      text.back() = '\n';
    }
    EXPECT_EQ(parse_table(text), expected);
  }
}

TEST(TableReader, FindsColumnByName) {
  const std::vector<std::string> header{"Image ID", "Label", "label"};
  EXPECT_EQ(find_column(header, "image_id"), 0);
  EXPECT_EQ(find_column(header, "label"), 2);
  EXPECT_EQ(find_column(header, "image"), std::nullopt);
}

}  // namespace
}  // namespace headrace::testing
