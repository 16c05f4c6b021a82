#include "data/box_datasets.hpp"
#include "data/sources/pack/pack.hpp"

namespace headrace::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::FieldsAre;

// Returns each sample's boxes over two epochs, from the rank that loads the sample.
std::map<std::pair<int64_t, int64_t>, std::string> collect_boxes(const SourcePtr& source,
                                                                 LoaderOptions options) {
  std::map<std::pair<int64_t, int64_t>, std::string> samples;
  for (options.sampler.rank = 0; options.sampler.rank < options.sampler.world_size; ++options.sampler.rank) {
    Loader loader(source, make_mosaic_views(), options);
    for (Cursor cursor; cursor.epoch < 2;) {
      const Batch batch = loader.get_batch(cursor);
      for (int64_t i = 0; i < batch.slice.size; ++i) {
        std::string& text = samples[{cursor.epoch, cursor.position + batch.slice.offset + i}];
        for (const Box& box : batch.targets.boxes[i])
          text += fmt::format("{} {} {} {} {}\n", box.left, box.top, box.right, box.bottom, box.label);
      }
      cursor = batch.slice.next;
    }
  }
  return samples;
}

TEST(Boxes, MosaicsAreIndependentOfBatchSizeRanksThreadsCacheAndPack) {
  const TemporaryDirectory directory;
  const SourcePtr source = write_box_dataset(directory, 11);
  write_pack(*source, directory / "set.pack");
  const LoaderOptions baseline_options{
      .sampler = {.batch_size = 11, .shuffle = true}, .thread_count = 1, .cache_bytes = 0};
  const LoaderOptions parallel_options{.sampler = {.batch_size = 4, .shuffle = true, .world_size = 3},
                                       .thread_count = 3};
  const auto pixels = collect_two_epochs(source, make_mosaic_views(), baseline_options);
  const auto boxes = collect_boxes(source, baseline_options);
  EXPECT_GT(std::ranges::count_if(boxes, [](const auto& sample) { return !sample.second.empty(); }), 15);
  for (const SourcePtr& tested_source : {source, open_source(directory / "set.pack")}) {
    EXPECT_TRUE(collect_two_epochs(tested_source, make_mosaic_views(), parallel_options) == pixels);
    EXPECT_EQ(collect_boxes(tested_source, parallel_options), boxes);
  }
}

TEST(Boxes, CachedSamplesReadNoFile) {
  const TemporaryDirectory directory;
  const SourcePtr source = write_box_dataset(directory, 6);
  Loader loader(source, parse_test_views("[{name: Letterbox, size: 16}]"),
                {.sampler = {.batch_size = 6}, .thread_count = 1});
  const Batch first_batch = loader.get_batch({});
  std::filesystem::remove_all(directory / "images");
  const Batch later_batch = loader.get_batch({9, 0});
  ASSERT_EQ(later_batch.targets.boxes[1].size(), 2);
  EXPECT_EQ(later_batch.targets.boxes[1][0].right, first_batch.targets.boxes[1][0].right);
}

TEST(Boxes, CorruptMosaicInputIsReplaced) {
  const TemporaryDirectory directory;
  const SourcePtr source = write_box_dataset(directory, 6);
  directory.write("images/02.jpg", "no image");
  LoaderOptions options{.sampler = {.batch_size = 6}, .thread_count = 1};
  EXPECT_THAT(get_input_error([&] { Loader(source, make_mosaic_views(), options).get_batch({}); }),
              HasSubstr("02.jpg"));
  options.on_error = OnError::skip;
  const auto cached_samples = collect_two_epochs(source, make_mosaic_views(), options);
  options.cache_bytes = 0;
  EXPECT_TRUE(collect_two_epochs(source, make_mosaic_views(), options) == cached_samples);
}

TEST(Boxes, MosaicStopsBeforeTheEndOfTheRun) {
  const TemporaryDirectory directory;
  const SourcePtr source = write_box_dataset(directory, 2);
  const auto views = parse_test_views("[{name: Mosaic, size: 8, until_epoch: -2}]");
  Loader loader(source, views, {.epoch_count = 5});
  EXPECT_EQ(loader.get_batch({2, 0}).views[0].shape.back(), 16);
  EXPECT_EQ(loader.get_batch({3, 0}).views[0].shape.back(), 8);
  EXPECT_THAT(get_input_error([&] { const Loader loader_without_epochs(source, views, {}); }),
              HasSubstr("negative until_epoch"));
}

TEST(Boxes, ViewTransformMapsSourceBoxesToView) {
  const TemporaryDirectory directory;
  const SourcePtr source = write_box_dataset(directory, 4);
  const auto views =
      parse_test_views(R"([{name: Letterbox, size: [40, 64]}, {name: YoloAffine, size: 99, scale: [0.5, 1]},
                                  {name: RandomVerticalFlip, p: 1}])");
  const Batch batch = Loader(source, views, {.sampler = {.batch_size = 4}}).get_batch({});
  for (int i = 0; i < 4; ++i) {
    const auto& matrix = batch.view_transforms[i].image_to_view;
    const Box box = source->get_boxes(i).front();
    EXPECT_NEAR(matrix[0] * box.left + matrix[2], batch.targets.boxes[i].front().left, 1e-3);
    EXPECT_NEAR(matrix[4] * box.bottom + matrix[5], batch.targets.boxes[i].front().top, 1e-3);
  }
}

TEST(Boxes, PackPreservesCrowdFlagsAndIdsAndUsesTrainingClasses) {
  const TemporaryDirectory directory;
  TestRng rng(0);
  directory.write("a.jpg", encode_test_jpeg(TestImage::make_random(rng, {20, 10}, 3)));
  const auto json_path = directory.write("set.json", R"({"images": [{"id": 77, "file_name": "a.jpg"}],
    "categories": [{"id": 90, "name": "dog"}, {"id": 3, "name": "cat"}],
    "annotations": [{"image_id": 77, "category_id": 90, "bbox": [1, 2, 3, 4], "iscrowd": 1},
      {"image_id": 77, "category_id": 3, "bbox": [5, 5, 2, 2]}]})");
  write_pack(*open_source(json_path), directory / "set.pack");
  for (const auto& path : {json_path, directory / "set.pack"}) {
    EXPECT_THAT(open_source(path)->get_class_ids(), ElementsAre(3, 90));
    const SourcePtr validation_source = open_source(path, {.class_names = {"dog", "cow", "cat"}});
    EXPECT_THAT(validation_source->get_class_ids(), ElementsAre(90, -1, 3));
    EXPECT_EQ(validation_source->get_image_id(0), ImageId(77));
    EXPECT_THAT(validation_source->get_boxes(0), ElementsAre(FieldsAre(1, 2, 4, 6, 0, 1, true, false, 0),
                                                             FieldsAre(5, 5, 7, 7, 2, 1, false, false, 0)));
  }
}

TEST(Boxes, PackPreservesDifficultFlag) {
  const TemporaryDirectory directory;
  TestRng rng(0);
  directory.write("voc/a.jpg", encode_test_jpeg(TestImage::make_random(rng, {20, 10}, 3)));
  directory.write("voc/a.xml", R"(<annotation><object><name>cat</name><difficult>1</difficult>
    <bndbox><xmin>1</xmin><ymin>2</ymin><xmax>4</xmax><ymax>6</ymax></bndbox></object>
    <object><name>cat</name><bndbox><xmin>5</xmin><ymin>5</ymin><xmax>7</xmax><ymax>7</ymax></bndbox></object>
    </annotation>)");
  const SourcePtr source = open_source(directory / "voc", {.required_fields = {.has_boxes = true}});
  write_pack(*source, directory / "voc.pack");
  for (const SourcePtr& tested_source : {source, open_source(directory / "voc.pack")})
    EXPECT_THAT(tested_source->get_boxes(0), ElementsAre(FieldsAre(1, 2, 4, 6, 0, 1, true, true, 0),
                                                         FieldsAre(5, 5, 7, 7, 0, 1, false, false, 0)));
}

}  // namespace
}  // namespace headrace::testing
