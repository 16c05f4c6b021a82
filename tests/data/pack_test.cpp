#include "data/sources/pack/pack.hpp"

#include "data/loader_utils.hpp"
#include "data/sources/common/class_labels.hpp"
#include "data/sources/forwarding_source.hpp"

namespace headrace::testing {
namespace {

const LoaderOptions options{.sampler = {.batch_size = 7, .shuffle = true}, .cache_bytes = 0};

// A source of two samples that have every target field: a 16x12 ramp as raw pixels, and as a JPEG.
class AllFieldsSource : public LabeledSource {
 public:
  AllFieldsSource() : LabeledSource({1, 0}, {"cat", "dog"}, 2) {
    for (int i = 0; i < 16 * 12; ++i) {
      ramp_.bytes.insert(ramp_.bytes.end(), 3, static_cast<uint8_t>(i));
      mask_.bytes.push_back(i % 16 < 4 ? 5 : 0);
    }
    jpeg_ = encode_test_jpeg(ramp_);
  }

  TargetFields get_target_fields() const override { return {true, true, true, true}; }
  std::string get_sample_name(int64_t index) const override { return fmt::format("sample{}", index); }
  uint64_t compute_fingerprint() const override { return 42; }
  std::vector<Box> get_boxes(int64_t /*index*/) const override { return {{0, 2, 4, 6, 3}}; }
  Sample read_sample(int64_t index, Buffer& /*buffer*/) const override {
    return {index == 0 ? StoredImage{.pixels = ramp_.get_view()} : StoredImage{as_bytes(jpeg_)},
            {get_label(index), mask_.get_view(), {get_boxes(index)}, "é"}};
  }

 private:
  TestImage ramp_{{16, 12}, 3};
  TestImage mask_{{16, 12}, 1};
  std::string jpeg_;
};

// `scale` is the size of the images relative to the originals.
void expect_all_fields(const SourcePtr& source, float scale) {
  const Batch batch =
      Loader(source, parse_test_views("[{name: RandomHorizontalFlip, p: 1}]"), {.sampler = {.batch_size = 2}})
          .get_batch({});
  const auto width = static_cast<int64_t>(16 * scale);
  ASSERT_EQ(batch.targets.masks.shape, (std::vector<int64_t>{2, width * 3 / 4, width}));
  EXPECT_THAT(source->get_class_names(), ::testing::ElementsAre("cat", "dog"));
  for (int i = 0; i < 2; ++i) {
    const int64_t offset = i * width * width * 3 / 4;
    EXPECT_NEAR(batch.views[0].get_data<float>()[3 * offset] * 255, 15, scale == 1 ? 2 : 10);
    EXPECT_EQ(batch.targets.labels.get_data<int64_t>()[i], 1 - i);
    EXPECT_EQ(batch.targets.masks.get_data<int64_t>()[offset + width * 3 / 4 - 1], 0);
    EXPECT_EQ(batch.targets.masks.get_data<int64_t>()[offset + width * 3 / 4], 5);
    EXPECT_THAT(batch.targets.boxes[i],
                ::testing::ElementsAre(::testing::FieldsAre(12 * scale, 2 * scale, 16 * scale, 6 * scale, 3,
                                                            1, false, false, 0)));
    EXPECT_EQ(batch.targets.texts[i], "é");
  }
}

TEST(Pack, MatchesBatchesAndFingerprintOfItsSource) {
  const TemporaryDirectory photo_directory;
  const TemporaryDirectory directory;
  const SourcePtr source = write_photos(photo_directory, 70);
  const PackSummary summary = write_pack(*source, directory / "a.pack", {.thread_count = 2});
  EXPECT_EQ(summary.tiled_count, 56);
  const SourcePtr pack = open_source(directory / "a.pack");
  EXPECT_EQ(pack->compute_fingerprint(), source->compute_fingerprint());
  EXPECT_TRUE(collect_two_epochs(pack, make_all_stage_views(), options) ==
              collect_two_epochs(source, make_all_stage_views(), options));
  EXPECT_EQ(open_source(directory / "a.pack", {.class_names = {"x", "2", "1", "0"}})->get_label(0), 3);
}

TEST(Pack, PreservesAllFieldsAndDownscalesThemTogether) {
  const TemporaryDirectory directory;
  const auto source = std::make_shared<AllFieldsSource>();
  expect_all_fields(source, 1);
  write_pack(*source, directory / "a.pack");
  expect_all_fields(open_source(directory / "a.pack"), 1);
  EXPECT_EQ(write_pack(*source, directory / "a.pack", {.max_side = 8}).downscaled_count, 2);
  expect_all_fields(open_source(directory / "a.pack"), 0.5);
  EXPECT_NE(open_source(directory / "a.pack")->compute_fingerprint(), source->compute_fingerprint());
}

// The file was written from AllFieldsSource with version 1 of the format. Never regenerate it.
TEST(Pack, OpensVersionOne) { expect_all_fields(open_source(TESTS_DIRECTORY "/data/version1.pack"), 1); }

// A source with the targets that only version 3 stores: vectors, and image IDs of mixed types.
class VectorSource : public AllFieldsSource {
 public:
  TargetFields get_target_fields() const override { return {.has_vector = true}; }
  ConfigNode get_inferred_options() const override { return parse_yaml("{text_direction: rtl}", ""); }
  std::optional<ImageId> get_image_id(int64_t index) const override {
    return index == 0 ? ImageId("007") : ImageId(-7);
  }
  Sample read_sample(int64_t index, Buffer& buffer) const override {
    return {AllFieldsSource::read_sample(index, buffer).image, {.vector = {0.5F, static_cast<float>(index)}}};
  }
};

TEST(Pack, PreservesVectorsStringIdsAndInferredOptions) {
  const TemporaryDirectory directory;
  write_pack(VectorSource(), directory / "a.pack");
  const SourcePtr pack = open_source(directory / "a.pack");
  EXPECT_EQ(pack->get_image_id(0), ImageId("007"));
  EXPECT_EQ(pack->get_image_id(1), ImageId(-7));
  EXPECT_EQ(to_inline_yaml(pack->get_inferred_options()), "{text_direction: rtl}");
  Buffer buffer;
  EXPECT_THAT(pack->read_sample(1, buffer).targets.vector, ::testing::ElementsAre(0.5, 1));
  EXPECT_THAT(open_source(directory / "a.pack", {.class_names = {"dog", "x", "cat"}})->get_targets(1).vector,
              ::testing::ElementsAre(1, 0, 0.5));
}

TEST(Pack, DetectsCorruptionAndTruncation) {
  const TemporaryDirectory directory;
  write_pack(AllFieldsSource(), directory / "a.pack");
  const std::string valid_file = read_file(directory / "a.pack");
  const auto read_all_samples = [&](std::string_view bytes) {
    const SourcePtr pack = open_pack(directory.write("b.pack", bytes));
    Buffer buffer;
    for (int64_t i = 0; i < pack->size(); ++i) pack->read_sample(i, buffer);
  };
  for (size_t i = 0; i < valid_file.size(); i += 3) {
    std::string corrupt_file = valid_file;
    corrupt_file[i] ^= 0x10;
    EXPECT_THROW(read_all_samples(corrupt_file), InputError) << i;
    EXPECT_THROW(read_all_samples(valid_file.substr(0, i)), InputError) << i;
  }
}

TEST(Pack, InfersTheClassCountFromItsMasks) {
  class UnnamedMaskSource : public ForwardingSource {
   public:
    using ForwardingSource::ForwardingSource;
    TargetFields get_target_fields() const override { return {.has_mask = true}; }
    const std::vector<std::string>& get_class_names() const override { return class_names_; }

   private:
    std::vector<std::string> class_names_;
  };
  const TemporaryDirectory directory;
  write_pack(UnnamedMaskSource(std::make_shared<AllFieldsSource>()), directory / "a.pack");
  EXPECT_TRUE(open_source(directory / "a.pack")->get_class_names().empty());
  SourceOptions source_options{.masks = {.needs_class_count = true}};
  const SourcePtr pack = open_source(directory / "a.pack", source_options);
  EXPECT_THAT(pack->get_class_names(), ::testing::ElementsAre("0", "1", "2", "3", "4", "5"));
  EXPECT_EQ(pack->get_inferred_options().find("task.classes")->text, "6");
  source_options.inferred_options = parse_yaml("{task.classes: 9}", "");
  EXPECT_EQ(open_source(directory / "a.pack", source_options)->get_class_names().size(), 9);
}

TEST(Pack, FailedWritePreservesExistingFiles) {
  const TemporaryDirectory directory;
  const auto list_path = directory.write("list.txt", "missing.jpg 0");
  write_pack(AllFieldsSource(), directory / "a.pack");
  EXPECT_THAT(get_input_error([&] { write_pack(*open_source(list_path), directory / "a.pack"); }),
              HasSubstr("missing.jpg"));
  EXPECT_THAT(get_input_error([&] { write_pack(AllFieldsSource(), list_path); }),
              HasSubstr("exists and is not a pack"));
  EXPECT_EQ(open_source(directory / "a.pack")->size(), 2);
  EXPECT_EQ(read_file(list_path), "missing.jpg 0");
}

}  // namespace
}  // namespace headrace::testing
