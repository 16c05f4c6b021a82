#pragma once

#include "data/loader_utils.hpp"

namespace headrace::testing {

/// Writes text-line images of various sizes. The transcription of each image is its index.
inline SourcePtr write_text_lines(const TemporaryDirectory& directory, int image_count) {
  for (int i = 0; i < image_count; ++i) {
    TestRng rng(i);
    const TestImage image =
        TestImage::make_random(rng, {rng.sample_int(3, 200), rng.sample_int(8, 14)}, i % 2 == 0 ? 1 : 3);
    directory.write(fmt::format("{:03}.png", i), encode_test_png(image));
    directory.write(fmt::format("{:03}.gt.txt", i), std::to_string(i));
  }
  return open_source(directory.path());
}

/// Returns three views. The width of the first depends on a random transform.
inline std::vector<TransformList> make_text_line_views() {
  return parse_test_views(R"(
    - [{name: ResizeHeight, height: 12}, {name: RandomApply, transforms: [{name: Pad, padding: [9, 0]}]},
       Grayscale, {name: Normalize, mean: 0.5, std: 0.5}]
    - [{name: RandomResizedCrop, size: 10}]
    - [{name: ResizeHeight, height: 7}])");
}

}  // namespace headrace::testing
