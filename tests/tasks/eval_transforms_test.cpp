#include "tasks/common/eval_transforms.hpp"

#include <gtest/gtest.h>

#include "core/error.hpp"
#include "data/transforms/evaluation_view.hpp"

namespace headrace {
namespace {

void expect_evaluation_view(std::string_view training_yaml, std::string_view expected_yaml) {
  EXPECT_EQ(to_yaml(derive_evaluation_view(parse_yaml(training_yaml, ""))),
            to_yaml(parse_yaml(expected_yaml, "")));
}

TEST(EvaluationView, IsDerivedFromFirstTrainingView) {
  expect_evaluation_view(
      "[[{name: RandomResizedCrop, size: 224}, RandomHorizontalFlip, {name: Normalize, mean: 0.4, std: "
      "0.2}], []]",
      "[{name: Resize, size: 256}, {name: CenterCrop, size: 224}, {name: Normalize, mean: 0.4, std: 0.2}]");
  expect_evaluation_view(
      "[{name: RandomResizedCrop, size: [24, 32], interpolation: bicubic}, Grayscale]",
      "[{name: Resize, size: 32, interpolation: bicubic}, {name: CenterCrop, size: [24, 32]}, Grayscale]");
  expect_evaluation_view("[{name: Resize, size: 40}, {name: RandomCrop, size: 32, padding: 4}]",
                         "[{name: Resize, size: 40}, {name: CenterCrop, size: 32}]");
}

TEST(EvaluationView, IncludesTheTransformsOfContainers) {
  expect_evaluation_view(
      "[{name: Compose, transforms: [RandomHorizontalFlip, {name: Compose, transforms: [{name: RandomCrop, "
      "size: 8}, {name: Normalize, mean: 0.4, std: 0.2}]}]}]",
      "[{name: CenterCrop, size: 8}, {name: Normalize, mean: 0.4, std: 0.2}]");
  expect_evaluation_view(
      "[{name: RandomApply, p: 1.0, transforms: [RGB]}, {name: RandomApply, transforms: [Grayscale]}]",
      "[RGB]");
  expect_evaluation_view(
      "[{name: RandomChoice, p: [1, 2], transforms: [{name: RandomCrop, size: 8}, {name: Letterbox, size: "
      "8}]}]",
      "[{name: Letterbox, size: 8}]");
  expect_evaluation_view("[{name: RandomChoice, transforms: [Grayscale, ColorJitter]}]", "[]");
}

TEST(EvaluationView, RejectsRandomNormalization) {
  for (const char* view :
       {"[{name: RandomApply, transforms: [{name: Normalize, mean: 0.4, std: 0.2}]}]",
        "[{name: RandomChoice, transforms: [RGB, {name: Normalize, mean: 0.4, std: 0.2}]}]"}) {
    EXPECT_THROW(derive_evaluation_view(parse_yaml(view, "")), InputError) << view;
  }
}

TEST(EvaluationView, KeepsDeterministicTransformsAndTheScale) {
  expect_evaluation_view(
      "[{name: RandomInvert, p: 1}, RandomEqualize, GaussianBlur, {name: GaussianBlur, sigma: 1}]",
      "[{name: RandomInvert, p: 1}, {name: GaussianBlur, sigma: 1}]");
  expect_evaluation_view(
      "[{name: RandomResize, min_size: 10, max_size: 40, interpolation: bicubic}, {name: RandomCrop, size: "
      "8}]",
      "[{name: Resize, size: 20, interpolation: bicubic}, {name: CenterCrop, size: 8}]");
}

TEST(EvaluationView, UsesTheCropRatio) {
  const ConfigNode training_view = parse_yaml("[{name: RandomResizedCrop, size: 224}]", "");
  EXPECT_EQ(to_inline_yaml(derive_evaluation_view(training_view, {.crop_ratio = 0.9})),
            "[{name: Resize, size: 248}, {name: CenterCrop, size: 224}]");
  EXPECT_EQ(
      to_inline_yaml(derive_evaluation_view(training_view, {.crop_ratio = 1, .ignores_aspect_ratio = true})),
      "[{name: Resize, size: [224, 224]}, {name: CenterCrop, size: 224}]");
}

TEST(FullImageView, OmitsCropsAndUsesMiddleSize) {
  const auto expect_full_view = [](std::string_view training_yaml, std::string_view expected_yaml) {
    EXPECT_EQ(to_yaml(derive_full_image_view(parse_yaml(training_yaml, ""))),
              to_yaml(parse_yaml(expected_yaml, "")));
  };
  expect_full_view("[{name: RandomCrop, size: 32}, {name: CenterCrop, size: 8}, Grayscale]", "[Grayscale]");
  expect_full_view("[{name: RandomResize, min_size: 260, max_size: 1040}]", "[{name: Resize, size: 520}]");
  expect_full_view("[{name: RandomShortestSize, min_size: [40, 10, 30]}]", "[{name: Resize, size: 20}]");
  expect_full_view("[{name: RandomResizedCrop, size: 512}]", "[{name: Resize, size: 512}]");
  expect_full_view("[{name: ScaleJitter, target_size: [30, 40]}]", "[{name: Letterbox, size: [40, 30]}]");
}

TEST(LetterboxView, NeverCrops) {
  for (const auto& [training_yaml, expected_yaml] :
       std::initializer_list<std::pair<const char*, const char*>>{
           {"[{name: Mosaic, size: 96}, {name: YoloAffine, size: 64}, RandomHSV, {name: Normalize, mean: 0, "
            "std: 1}]",
            "[{name: Letterbox, size: 64}, {name: Normalize, mean: 0, std: 1}]"},
           {"[[{name: Resize, size: 80}, {name: RandomCrop, size: 64}]]", "[{name: Letterbox, size: 64}]"},
           {"[Grayscale, {name: Resize, size: [32, 64]}]", "[{name: Resize, size: [32, 64]}, Grayscale]"}}) {
    EXPECT_EQ(to_inline_yaml(derive_letterbox_view(parse_yaml(training_yaml, ""))),
              to_inline_yaml(parse_yaml(expected_yaml, "")));
  }
}

}  // namespace
}  // namespace headrace
