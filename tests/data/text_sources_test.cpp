#include "data/loader_utils.hpp"
#include "data/sources/common/error_collector.hpp"
#include "data/sources/text/text_source.hpp"

namespace headrace::testing {
namespace {

using ::testing::ElementsAre;
using StringList = std::vector<std::string>;

const SourceOptions text_options{.required_fields = {.has_text = true}};

StringList list_texts(const Source& source) {
  StringList texts;
  for (int64_t i = 0; i < source.size(); ++i) texts.push_back(source.get_text(i));
  return texts;
}

StringList list_names(const Source& source, const TemporaryDirectory& directory) {
  StringList names;
  for (int64_t i = 0; i < source.size(); ++i)
    names.push_back(source.get_sample_name(i).substr(directory.path().string().size() + 1));
  return names;
}

TEST(TextDirectory, PairsEachTranscriptionWithOneImage) {
  const TemporaryDirectory directory;
  for (const char* name :
       {"a.png", "b.bin.png", "b.nrm.png", "book/c.1.bin.png", "D.JPG", "page.png", "._a.png"})
    directory.write(name, "");
  directory.write("a.gt.txt", "\xef\xbb\xbf  e\u0301, \r\n\r\n");
  directory.write("b.gt.txt", std::string("\xff\xfe\x57\x5b", 4));
  directory.write("book/c.1.gt.txt", "\n");
  directory.write("D.GT.TXT", "a b");
  directory.write("lost.gt.txt", "x");
  directory.write("._a.gt.txt", std::string(4, '\0'));
  const SourcePtr source = open_source(directory.path());
  EXPECT_THAT(list_names(*source, directory), ElementsAre("D.JPG", "a.png", "b.nrm.png", "book/c.1.bin.png"));
  EXPECT_THAT(list_texts(*source), ElementsAre("a b", "\u00e9,", "字", ""));
  EXPECT_THAT(source->get_class_names(), ElementsAre(" ", ",", "a", "b", "\u00e9", "字"));
  EXPECT_THAT(source->get_warnings(),
              ElementsAre(HasSubstr("page.png"), HasSubstr("lost.gt.txt"), HasSubstr("c.1.bin")));
}

TEST(TextDirectory, ReportsInvalidTranscriptions) {
  const TemporaryDirectory directory;
  directory.write("a.png", "");
  const auto get_error = [&](std::string_view text) {
    directory.write("a.gt.txt", text);
    return get_input_error([&] { open_source(directory.path()); });
  };
  EXPECT_THAT(get_input_error([&] { open_source(directory.path(), text_options); }),
              HasSubstr("in an adjacent X.gt.txt"));
  EXPECT_THAT(get_error("one\ntwo"), HasSubstr("a.gt.txt:2: this is a second line"));
  EXPECT_THAT(get_error("caf\xe9"), HasSubstr("a.gt.txt:1: this is not UTF-8"));
  EXPECT_THAT(get_error(""), HasSubstr("has no text for any image"));
  EXPECT_THAT(get_error(std::string(max_text_bytes + 1, 'x')), HasSubstr("over the limit of 4096"));
  EXPECT_THAT(get_error(std::string(max_text_bytes, 'x')), HasSubstr("no InputError"));
}

TEST(TextList, AcceptsCommonDelimitersAndQuoting) {
  const TemporaryDirectory directory;
  for (const char* list_text : {
           "a.png\tsee b.png, 7;\nmy lines/b.png\t\"Hi\" e\u0301\nc.png\t007\n",
           "a.png see b.png, 7;\rmy lines/b.png \"Hi\" \u00e9\rc.png   007",
           ("\xef\xbb\xbfpath\ttext\r\n\r\n# see a.png\r\n a.png \t see b.png, 7; \t\r\n\t\t\r\n"
            "my lines\\b.png\t\"Hi\" \u00e9\r\nc.png\t007\r\n"),
           "a.png\t\"see b.png, 7;\"\nmy lines/b.png\t\"\"\"Hi\"\" \u00e9\"\nc.png\t007\n",
           "\"a.png\"\t\"see b.png, 7;\"\n\"my lines/b.png\"\t\"\"\"Hi\"\" \u00e9\"\n\"c.png\"\t\"007\"\n",
       }) {
    const SourcePtr source = open_source(directory.write("list.txt", list_text), text_options);
    EXPECT_THAT(list_names(*source, directory), ElementsAre("a.png", "my lines/b.png", "c.png")) << list_text;
    EXPECT_THAT(list_texts(*source), ElementsAre("see b.png, 7;", "\"Hi\" \u00e9", "007")) << list_text;
  }
}

TEST(TextList, PreservesQuotesThatAreNotCsvQuoting) {
  const TemporaryDirectory directory;
  const auto read_texts = [&](const char* list_text) {
    return list_texts(*open_source(directory.write("l", list_text), text_options));
  };
  EXPECT_THAT(read_texts("a.png\t\"No\"\nb.png\t\n"), ElementsAre("\"No\"", ""));
  EXPECT_THAT(read_texts("a.png\t\"No, sir\"\nb.png\tor, yes"), ElementsAre("\"No, sir\"", "or, yes"));
  EXPECT_THAT(read_texts("a.png\t\"No, sir\"\nb.png\t\""), ElementsAre("\"No, sir\"", "\""));
  EXPECT_THAT(read_texts("a.png\t\"No, sir\"\nb.png\tyes"), ElementsAre("No, sir", "yes"));
}

TEST(TextList, ValidationReportsEachInvalidLineOfAQuotedListOnce) {
  const TemporaryDirectory directory;
  directory.write("lines.txt", "a.png\t\"x, y\"\nb.png\nc.png\tz\n");
  EXPECT_THAT(collect_input_errors([&] { open_source(directory / "lines.txt", text_options); }),
              ElementsAre(HasSubstr("no text follows the path")));
}

TEST(TextList, ReportsInvalidLines) {
  const TemporaryDirectory directory;
  const auto get_error = [&](const char* list_text) {
    return get_input_error([&] { open_source(directory.write("list.txt", list_text), text_options); });
  };
  EXPECT_THAT(get_error("a.png,Latin,word"), HasSubstr("list.txt:1: there is a third column"));
  EXPECT_THAT(get_error("a.png x\nrest of it\n"), HasSubstr("list.txt:2: this line does not start"));
  EXPECT_THAT(get_error("a.png x\nb.png\n"), HasSubstr("list.txt:2: no text follows"));
  EXPECT_THAT(get_error("a.png\tx\t0.9"), HasSubstr("list.txt:1: there is a third column"));
  EXPECT_THAT(get_error("path\ttext"), HasSubstr("lists no images"));
}

TEST(Alphabet, ComesFromAFileOrTheTrainingSet) {
  const TemporaryDirectory directory;
  const auto list_path = directory.write("list.txt", "a.png b a\nb.png \u00e9");
  SourceOptions options = text_options;
  const uint64_t fingerprint = open_source(list_path, options)->compute_fingerprint();
  for (const char* alphabet_text : {"zb\u00e9a", "z  \r\nb\r\ne\u0301\r\n\r\na\r\nb\r\n \r\n"}) {
    options.alphabet_path = directory.write("alphabet.txt", alphabet_text);
    EXPECT_THAT(open_source(list_path, options)->get_class_names(),
                ElementsAre("z", "b", "\u00e9", "a", " "));
    EXPECT_NE(open_source(list_path, options)->compute_fingerprint(), fingerprint);
  }
  options.alphabet_path = directory.write("alphabet.txt", "ab");
  EXPECT_THAT(get_input_error([&] { open_source(list_path, options); }),
              HasSubstr("lacks '\u00e9' (U+00E9)"));

  options.class_names = {"a", " ", "\u00e9"};
  EXPECT_EQ(open_source(list_path, options)->get_class_names(), options.class_names);
  EXPECT_THAT(open_source(list_path, options)->get_warnings(),
              ElementsAre(HasSubstr("count as misrecognized: 'b' (U+0062)")));
}

}  // namespace
}  // namespace headrace::testing
