#include "core/options.hpp"

#include "support/helpers.hpp"

namespace headrace::testing {
namespace {

Options parse_options(std::string_view text) { return Options(parse_yaml(text, "a.yaml")); }

TEST(Options, ParsesCommonNumberNotations) {
  Options options = parse_options(
      "\xef\xbb\xbf"
      "lr: 1e-4\r\nsteps: 1e4  \r\n\r\nlimit: 10_000\r\nseed: 9007199254740993\r\nflag: yes\r\nsize: 3\r\np: "
      "0.1");
  EXPECT_EQ(options.get<double>("lr", 1, ""), 1e-4);
  EXPECT_EQ(options.get<int>("steps", 1, ""), 10000);
  EXPECT_EQ(options.get<int>("limit", 1, ""), 10000);
  EXPECT_EQ(options.get<int64_t>("seed", 1, ""), 9007199254740993);
  EXPECT_TRUE(options.get<bool>("flag", false, ""));
  EXPECT_EQ(options.get_required<std::vector<int>>("size", ""), std::vector{3});
  EXPECT_EQ(options.get<double>("p", 0, "", {0.1, 0.1}), 0.1);
  options.reject_unknown_keys();
}

TEST(Options, ErrorIncludesLocationValueAndFix) {
  Options options = parse_options("epochs: 2.5\nflip:\n  p: 1.5\nclip: true\nlr: 0,1");
  EXPECT_EQ(get_input_error([&] { options.get_child("flip", "").get<double>("p", 0, "", {0, 1}); }),
            "a.yaml:3: flip.p is 1.5; use a value from 0 to 1");
  EXPECT_EQ(get_input_error([&] { options.get<int>("epochs", 1, ""); }),
            "a.yaml:1: epochs is 2.5; use an integer");
  EXPECT_EQ(get_input_error([&] { options.get<double>("clip", 1, ""); }),
            "a.yaml:4: clip is true; use a number");
  EXPECT_EQ(get_input_error([&] { options.get<double>("lr", 1, ""); }), "a.yaml:5: lr is 0,1; use a number");
}

TEST(Options, SuggestsTheNearestKeyAndChoice) {
  Options options = parse_options("optimizer: {name: adamv, weight_dacay: 1}");
  Options optimizer = options.get_child("optimizer", "");
  EXPECT_THAT(get_input_error([&] { optimizer.get_choice("name", "sgd", {"sgd", "adamw"}, ""); }),
              HasSubstr("did you mean adamw?"));
  optimizer.get<double>("weight_decay", 0, "");
  EXPECT_THAT(get_input_error([&] { options.reject_unknown_keys(); }),
              HasSubstr("did you mean optimizer.weight_decay?"));
  EXPECT_THAT(get_input_error([] { parse_options("sise: 3").get_required<int>("size", ""); }),
              HasSubstr("is sise a misspelling"));
}

TEST(Options, ResolvedConfigIncludesDefaults) {
  Options options = parse_options("task: simclr");
  Options task = options.get_child("task", "");
  task.get_choice("name", "", {"simclr"}, "");
  task.get<std::vector<int>>("projector", {8, 4}, "");
  options.get_optional<int>("limit", "");
  EXPECT_EQ(to_inline_yaml(parse_yaml(to_yaml(options.get_resolved_config()), "")),
            "{task: {name: simclr, projector: [8, 4]}, limit: ~}");
}

TEST(ConfigNode, OverridesApplyToNestedMapsAndLists) {
  ConfigNode root =
      parse_yaml("{task: simclr, views: [[{p: 1}]], optimizer: {name: lars, eta: 1}, limit: 4}", "");
  for (const char* assignment :
       {"task.t=2", "views[0][0].p=0", "optimizer={name: sgd}", "limit=null", "path=a #1: b"})
    apply_override(root, assignment);
  EXPECT_EQ(
      to_inline_yaml(root),
      R"({task: {name: simclr, t: 2}, views: [[{p: 0}]], optimizer: {name: sgd}, limit: ~, path: "a #1: b"})");
  EXPECT_THAT(get_input_error([&] { apply_override(root, "views[3]=1"); }), HasSubstr("list of size 1"));
  EXPECT_THAT(get_input_error([&] { apply_override(root, "epochs"); }), HasSubstr("key=value"));
}

TEST(Options, TraitsApplyOnlyToNextRead) {
  Options options;
  options.with_traits(data_path_traits).get_optional<std::string>("names", "");
  options.get<int>("seed", 0, "");
  options.with_scope(OptionScope::job).get_child("checkpoint", "").get<int>("keep_best", 1, "");
  options.get_child("optimizer", "").with_scope(OptionScope::remaining_steps).get<double>("lr", 1, "");
  EXPECT_TRUE(options.get_schemas()[0].traits.is_path);
  EXPECT_FALSE(options.get_schemas()[1].traits.is_path);
  EXPECT_EQ(options.get_scope("names"), OptionScope::process);
  EXPECT_EQ(options.get_scope("seed"), OptionScope::run);
  EXPECT_EQ(options.get_scope("checkpoint.keep_best"), OptionScope::job);
  EXPECT_EQ(options.get_scope("optimizer.lr"), OptionScope::remaining_steps);
  EXPECT_EQ(options.get_scope("optimizer.unknown"), OptionScope::run);
}

TEST(ConfigNode, ResolvesAnchorsAndRejectsAmbiguousOrUnboundedYaml) {
  EXPECT_EQ(to_inline_yaml(*parse_yaml("a: &x {p: 1, q: 2}\nb: {<<: *x, q: 3}", "").find("b")),
            "{q: 3, p: 1}");
  EXPECT_THAT(get_input_error([] { parse_yaml("a: 1\na: 2", "f"); }),
              HasSubstr("f:2: the key a is duplicated"));
  EXPECT_THAT(get_input_error([] { parse_yaml("# old Mac\ra:\u00a01", "f"); }),
              HasSubstr("f:2: this line has a no-break space"));
  EXPECT_THAT(get_input_error([] { parse_yaml("a: &x [*x]", "f"); }), HasSubstr("levels"));
  EXPECT_EQ(to_inline_yaml(parse_yaml("a:\n\tb:\t1\n\tc:\n\t\t- x: 1\n\t\t  y: 2", "f")),
            "{a: {b: 1, c: [{x: 1, y: 2}]}}");
  EXPECT_THAT(get_input_error([] { parse_yaml("a:\n  b: 1\n\tc: 2", "f"); }), HasSubstr("not with tabs"));
  EXPECT_THAT(get_input_error([] { parse_yaml(std::string(5000, '['), "f"); }), HasSubstr("64 levels"));
  EXPECT_THAT(get_input_error([] { parse_yaml(std::string(2 << 20, 'a'), "f"); }),
              HasSubstr("bytes for YAML"));
  for (const size_t character_count : {1, 100'000}) {
    std::string text = "a0: &a0 " + std::string(character_count, 'x');
    for (int i = 1; i < 30; ++i) text += fmt::format("\na{0}: &a{0} [*a{1}, *a{1}]", i, i - 1);
    EXPECT_THAT(get_input_error([&] { parse_yaml(text, "f"); }), HasSubstr("with its aliases expanded"));
  }
  EXPECT_THAT(get_input_error([] { parse_yaml("a: 1\nb: [", "f"); }),
              HasSubstr("f:2: this is not valid YAML"));
}

}  // namespace
}  // namespace headrace::testing
