#pragma once

#include "data/loader/loader.hpp"
#include "data/sources/registry.hpp"
#include "support/images.hpp"

namespace headrace::testing {

inline std::vector<TransformList> parse_test_views(std::string_view yaml) {
  return make_views(parse_yaml(yaml, ""), "views");
}

/// Returns two views that together use every kind of stage.
inline std::vector<TransformList> make_all_stage_views() {
  return parse_test_views(R"(
    - [{name: RandomResizedCrop, size: 20}, RandomHorizontalFlip, TrivialAugmentWide, {name: RandomChoice, transforms: [MixUp, CutMix]},
       {name: Normalize, mean: 0.5, std: 0.2}, {name: RandomErasing, value: random}]
    - [{name: RandomResizedCrop, size: [9, 17], interpolation: bicubic}, {name: ColorJitter, contrast: 0.5, hue: 0.2}, GaussianBlur,
       {name: RandomCrop, size: 12, padding: 2}])");
}

/// Writes three classes of variously encoded JPEGs and PNGs, in files named "class/index.jpg".
inline SourcePtr write_photos(const TemporaryDirectory& directory, int image_count) {
  for (int i = 0; i < image_count; ++i) {
    TestRng rng(i);
    const TestImage image =
        TestImage::make_random(rng, {rng.sample_int(30, 120), rng.sample_int(30, 120)}, i % 7 == 0 ? 1 : 3);
    const JpegEncodeOptions encode_options{.luma_blocks = {1 + i % 2, 1 + i % 2},
                                           .restart_interval = i % 3,
                                           .progressive = i % 4 == 0,
                                           .orientation = i % 9};
    directory.write(fmt::format("{}/{:02}.jpg", 3 * i / image_count, i),
                    i % 5 == 4 ? encode_test_png(image) : encode_test_jpeg(image, encode_options));
  }
  return open_source(directory.path());
}

/// Returns the bytes of each sample of two epochs over all ranks, ordered by position.
inline std::vector<std::string> collect_two_epochs(const SourcePtr& source,
                                                   const std::vector<TransformList>& views,
                                                   LoaderOptions options) {
  std::map<std::pair<int64_t, int64_t>, std::string> samples;
  for (options.sampler.rank = 0; options.sampler.rank < options.sampler.world_size; ++options.sampler.rank) {
    Loader loader(source, views, options);
    for (Cursor cursor; cursor.epoch < 2;) {
      Batch batch = loader.get_batch(cursor);
      batch.views.insert(batch.views.end(), {batch.targets.labels, batch.indices, batch.targets.masks});
      for (int64_t i = 0; i < batch.slice.size; ++i) {
        std::string& bytes = samples[{cursor.epoch, cursor.position + batch.slice.offset + i}];
        for (const Array& array : batch.views) {
          const size_t bytes_per_sample = array ? array.size_bytes() / batch.slice.size : 0;
          bytes.append(array.get_data<char>() + i * bytes_per_sample, bytes_per_sample);
        }
      }
      cursor = batch.slice.next;
    }
  }
  std::vector<std::string> result;
  result.reserve(samples.size());
  for (auto& [position, bytes] : samples) result.push_back(std::move(bytes));
  return result;
}

}  // namespace headrace::testing
