#pragma once

#include "data/loader_utils.hpp"

namespace headrace::testing {

/// Writes a YOLO dataset of JPEGs with every orientation, some of them grayscale. Every fifth image has no
/// label file.
inline SourcePtr write_box_dataset(const TemporaryDirectory& directory, int image_count) {
  for (int i = 0; i < image_count; ++i) {
    TestRng rng(i);
    const TestImage image =
        TestImage::make_random(rng, {rng.sample_int(20, 90), rng.sample_int(20, 90)}, i % 4 == 3 ? 1 : 3);
    directory.write(fmt::format("images/{:02}.jpg", i), encode_test_jpeg(image, {.orientation = i % 9}));
    if (i % 5 != 4)
      directory.write(fmt::format("labels/{:02}.txt", i),
                      fmt::format("{} 0.4 0.5 0.5 0.6\n0 0.8 0.2 0.3 0.3\n", i));
  }
  return open_source(directory.path());
}

/// Returns views that combine samples in every supported way: nested, inside containers, and with transforms
/// before, between and after.
inline std::vector<TransformList> make_mosaic_views() {
  return parse_test_views(R"(
    - [{name: Mosaic, size: 32, p: 0.8}, {name: YoloAffine, size: 32, degrees: 10, shear: 2}, BoxMixUp, RandomHSV,
       RandomHorizontalFlip, RandomChannelPermutation, {name: Normalize, mean: 0.5, std: 1}]
    - [RandomHSV, {name: RandomApply, transforms: [{name: Mosaic, size: [12, 20]}]}, GaussianBlur,
       {name: RandomChoice, transforms: [{name: Mosaic, size: 24, fill: [9, 90, 200]}, {name: Letterbox, size: 48}]},
       RandomVerticalFlip, {name: RandomCrop, size: 30}]
    - [{name: Letterbox, size: 16}, {name: BoxMixUp, p: 1}, Grayscale, {name: Mosaic, size: 9}, {name: YoloAffine, size: 20}])");
}

}  // namespace headrace::testing
