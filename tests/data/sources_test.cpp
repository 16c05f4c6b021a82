#include "data/sources/registry.hpp"

#include <zlib.h>

#include "data/cache/decompression_cache.hpp"
#include "support/images.hpp"

namespace headrace::testing {
namespace {

using namespace std::string_literals;
using ::testing::ElementsAre;

// Returns each sample as "path:label", with the path relative to `directory`.
std::vector<std::string> describe_samples(const SourcePtr& source, const TemporaryDirectory& directory) {
  std::vector<std::string> descriptions;
  descriptions.reserve(source->size());
  for (int64_t i = 0; i < source->size(); ++i) {
    descriptions.push_back(
        fmt::format("{}:{}", source->get_sample_name(i).substr(directory.path().string().size() + 1),
                    source->get_label(i)));
  }
  return descriptions;
}

TEST(ImageFolder, MatchesTorchvisionOrderAndSkipsIgnoredFiles) {
  const TemporaryDirectory directory;
  for (const char* name :
       {"a/z.jpg", "a/sub/b.PNG", "a/sub-x/c.png", "a/sub/d/e.png", "Z/é 1.JPEG", "10/x.jpg", "2/x.jpg",
        "a/._z.jpg", "a/Thumbs.db", ".ipynb_checkpoints/x.jpg", "__MACOSX/a/z.jpg", "cover.png"}) {
    directory.write(name, "");
  }
  std::filesystem::create_directory_symlink(directory / "2", directory / "b");
  const SourcePtr source = open_source(directory.path());
  EXPECT_THAT(source->get_class_names(), ElementsAre("10", "2", "Z", "a", "b"));
  EXPECT_THAT(describe_samples(source, directory),
              ElementsAre("10/x.jpg:0", "2/x.jpg:1", "Z/é 1.JPEG:2", "a/z.jpg:3", "a/sub/b.PNG:3",
                          "a/sub-x/c.png:3", "a/sub/d/e.png:3", "b/x.jpg:4"));
  EXPECT_FALSE(open_source(directory / "2")->get_target_fields().has_label);
}

TEST(ImageFolder, ValidationSplitUsesTrainingClasses) {
  const TemporaryDirectory directory;
  directory.write("dog/1.jpg", "");
  EXPECT_THAT(describe_samples(open_source(directory.path(), {.class_names = {"cat", "dog"}}), directory),
              ElementsAre("dog/1.jpg:1"));
  EXPECT_THAT(get_input_error([&] { open_source(directory.path(), {.class_names = {"cat"}}); }),
              HasSubstr("dog is not a class of the training set"));
}

TEST(ImageFolder, ReportsInvalidLayouts) {
  const TemporaryDirectory directory;
  const auto get_error = [&](const char* name) {
    return get_input_error([&] { open_source(directory / name); });
  };
  for (const char* name : {"empty/notes.txt", "splits/test/a/1.jpg", "splits/val/a/1.jpg", "loop/a/1.jpg",
                           "loose/1.jpg", "loose/2.jpg", "loose/a/1.jpg", "x.zip"}) {
    directory.write(name, "");
  }
  std::filesystem::create_directory_symlink(directory / "loop", directory / "loop/a/back");
  EXPECT_THAT(get_error("missing"), HasSubstr("missing does not exist"));
  EXPECT_THAT(get_error("empty"), HasSubstr("empty contains no images"));
  EXPECT_THAT(get_error("splits"), HasSubstr("contains splits, not classes"));
  EXPECT_THAT(get_error("loop"), HasSubstr("links to a directory that contains it"));
  EXPECT_THAT(get_error("loose"), HasSubstr("2 images in addition to the 1"));
  EXPECT_THAT(get_error("x.zip"), HasSubstr("extract it"));
}

TEST(FileList, AcceptsCommonDelimitersAndEncodings) {
  const TemporaryDirectory directory;
  for (const char* text : {"a/x 1.jpg 2\nb.png 0\n", "\ufeffa/x 1.jpg 2\r\n\r\n  b.png 0  ",
                           "a/x 1.jpg\t2\rb.png\t0\r", "path,label\n\"a/x 1.jpg\",\"2\"\nb.png,0,\n,\n",
                           "Photos\npath;label\na\\x 1.jpg;2.0\n# later\nb.png; 00\n"}) {
    EXPECT_THAT(describe_samples(open_source(directory.write("list.txt", text)), directory),
                ElementsAre("a/x 1.jpg:2", "b.png:0"))
        << text;
  }
  const std::u16string_view utf16_text = u"\ufeffé.jpg\t2\r\n";
  const auto path =
      directory.write("list.txt", {reinterpret_cast<const char*>(utf16_text.data()), 2 * utf16_text.size()});
  EXPECT_THAT(describe_samples(open_source(path), directory), ElementsAre("é.jpg:2"));
}

TEST(FileList, AcceptsClassNamesAndTrainingClasses) {
  const TemporaryDirectory directory;
  const auto named_list_path = directory.write("names.txt", "a.jpg sea lion\nb.jpg cat\n");
  EXPECT_THAT(open_source(named_list_path)->get_class_names(), ElementsAre("cat", "sea lion"));
  EXPECT_THAT(
      describe_samples(open_source(named_list_path, {.class_names = {"ant", "cat", "sea lion"}}), directory),
      ElementsAre("a.jpg:2", "b.jpg:1"));
  const auto numeric_list_path = directory.write("numbers.txt", "a.jpg 1\n");
  EXPECT_THAT(describe_samples(open_source(numeric_list_path, {.class_names = {"cat", "dog"}}), directory),
              ElementsAre("a.jpg:1"));
  EXPECT_THAT(describe_samples(open_source(numeric_list_path, {.class_names = {"1", "10"}}), directory),
              ElementsAre("a.jpg:0"));
}

TEST(FileList, ErrorIncludesLineNumber) {
  const TemporaryDirectory directory;
  const auto get_error = [&](std::string_view text) {
    return get_input_error([&] { open_source(directory.write("list.txt", text)); });
  };
  EXPECT_THAT(get_error("a.jpg 1\n\nb.jpg\n"), HasSubstr("list.txt:3: this line has no label"));
  EXPECT_THAT(get_error("a.jpg 1\nb.jpg 2\nc.jpg l\n"),
              HasSubstr("list.txt:3: the label is 'l' among numbers"));
  EXPECT_THAT(get_error("a.jpg 1\nb.jpg 1 2\n"),
              HasSubstr("list.txt:2: 'b.jpg 1 2' is not a path and then a label"));
  EXPECT_THAT(get_error("a.jpg,cat,blurry\n"), HasSubstr("keep those two columns"));
  EXPECT_THAT(get_error("0,a.jpg\n"), HasSubstr("list.txt:1: '0,a.jpg' is not a path and then a label"));
  EXPECT_THAT(get_error("a.jpg cat\nb.jpg Cat\n"),
              HasSubstr("list.txt:2: the classes 'Cat' and 'cat' differ only in case or formatting"));
  EXPECT_THAT(get_error("a.jpg -1\n"), HasSubstr("list.txt:1: the label is '-1'"));
  EXPECT_THAT(get_error("a.jpg 1\nb 2\n"), HasSubstr("list.txt:2: 'b' is not an image file"));
  EXPECT_THAT(get_error("a.jpg 1\nb\0.jpg 1"s), HasSubstr("list.txt:2: this is not UTF-8"));
  EXPECT_THAT(get_error("caf\xe9.jpg 1"), HasSubstr("list.txt:1: this is not UTF-8"));
  EXPECT_THAT(get_error(std::string(70000, 'a')), HasSubstr("list.txt:1: the line is over the limit"));
  EXPECT_THAT(get_error("a.jpg 1\nb 2\nc.jpg\nd 2\n"), HasSubstr("(and 2 more;"));
  EXPECT_THAT(get_error(""), HasSubstr("lists no images"));
}

TEST(DecompressionCache, ReportsAReadErrorInsteadOfCachingATruncatedCopy) {
  const TemporaryDirectory directory;
  setenv("HEADRACE_CACHE", directory.path().c_str(), 1);
  // Reading this file fails with EIO, because address 0 is not mapped.
  EXPECT_THAT([] { decompress_to_cache("/proc/self/mem", CacheHold()); },
              ::testing::ThrowsMessage<InputError>(::testing::HasSubstr("cannot be read")));
  unsetenv("HEADRACE_CACHE");
}

TEST(Idx, ReadsRawAndGzippedFilesAndRejectsTruncatedOnes) {
  const TemporaryDirectory directory;
  setenv("HEADRACE_CACHE", (directory / "cache").c_str(), 1);
  const std::string images = "\0\0\x08\x03\0\0\0\x02\0\0\0\x02\0\0\0\x03"s + "abcdefghijkl";
  const std::string labels = "\0\0\x08\x01\0\0\0\x02\x04\x01"s;
  for (const auto& [name, content] : {std::pair{"images-idx3", images}, {"labels-idx1", labels}}) {
    const auto path = directory.write(fmt::format("train-{}-ubyte", name), content);
    gzFile file = gzopen((path.string() + ".gz").c_str(), "wb");
    gzwrite(file, content.data(), content.size());
    gzclose(file);
  }
  Buffer buffer;
  for (const char* name : {"train-images-idx3-ubyte", "train-images-idx3-ubyte.gz", ""}) {
    const SourcePtr source = open_source(directory / name);
    const Sample sample = source->read_sample(1, buffer);
    EXPECT_EQ(source->get_channel_count(), 1);
    EXPECT_EQ(sample.targets.label, 1);
    EXPECT_EQ(sample.image.pixels.region, (Rect{0, 0, 3, 2}));
    EXPECT_EQ(*sample.image.pixels.at(2, 1), 'l');
  }
  const auto truncated_path = directory.write("train-images-idx3-ubyte", images.substr(0, 20));
  EXPECT_THAT(get_input_error([&] { open_source(truncated_path); }), HasSubstr("truncated"));
  EXPECT_THAT(get_input_error([&] { open_source(directory / "train-labels-idx1-ubyte"); }),
              HasSubstr("not an IDX file of 8-bit images"));
  unsetenv("HEADRACE_CACHE");
}

TEST(Cifar, ReadsBothRecordSizes) {
  const TemporaryDirectory directory;
  const std::string planes = std::string(1024, 'r') + std::string(1024, 'g') + std::string(1023, 'b') + "z";
  for (int batch_index = 1; batch_index <= 5; ++batch_index)
    directory.write(fmt::format("10/data_batch_{}.bin", batch_index),
                    static_cast<char>(batch_index % 2) + planes);
  directory.write("10/batches.meta.txt", "airplane\nautomobile\n\n");
  const SourcePtr cifar10 = open_source(directory / "10");
  Buffer buffer;
  EXPECT_EQ(cifar10->size(), 5);
  EXPECT_THAT(cifar10->get_class_names(), ElementsAre("airplane", "automobile"));
  EXPECT_EQ(as_text({cifar10->read_sample(4, buffer).image.pixels.at(30, 31), 6}), "rgbrgz");
  EXPECT_EQ(open_source(directory.write("100/test.bin", "\x03\x2a" + planes))->get_label(0), 42);
  EXPECT_THAT(get_input_error([&] { open_source(directory.write("cut.bin", planes)); }),
              HasSubstr("not an integer number of CIFAR records"));
}

TEST(Subsets, SplitsAreDisjointAndSeededAndFingerprintsDependOnContent) {
  const auto make_source = [](const std::string& root, int64_t first_label) {
    std::vector<std::string> paths(20);
    for (int i = 0; i < 20; ++i) paths[i] = fmt::format("{}/{}.jpg", root, i);
    std::vector<int64_t> labels(20, 1);
    labels[0] = first_label;
    return make_file_source(paths, labels);
  };
  const SourcePtr source = make_source("here", 0);
  const std::array<int64_t, 2> sizes{15, 5};
  std::set<std::string> names;
  for (const SourcePtr& split : split_randomly(source, sizes, 1)) {
    for (int64_t i = 0; i < split->size(); ++i) names.insert(split->get_sample_name(i));
  }
  EXPECT_EQ(names.size(), 20);
  EXPECT_EQ(split_randomly(source, sizes, 1)[1]->compute_fingerprint(),
            split_randomly(make_source("moved", 0), sizes, 1)[1]->compute_fingerprint());
  EXPECT_NE(split_randomly(source, sizes, 1)[1]->compute_fingerprint(),
            split_randomly(source, sizes, 2)[1]->compute_fingerprint());
  EXPECT_NE(source->compute_fingerprint(), make_source("here", 1)->compute_fingerprint());
  EXPECT_DOUBLE_EQ(compute_balanced_weights(*source)[0], 19 * compute_balanced_weights(*source)[1]);
}

}  // namespace
}  // namespace headrace::testing
