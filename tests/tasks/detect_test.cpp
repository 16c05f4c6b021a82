#include <gmock/gmock.h>

#include "distributed/torch_pch.hpp"
#include "nn/backbones/yolo_nas.hpp"
#include "nn/layers/yolo_blocks.hpp"
#include "tasks/detect/average_precision.hpp"
#include "tasks/detect/detect.hpp"
#include "tasks/detect/loss.hpp"
#include "tasks/detect/nms.hpp"

namespace headrace::detect {
namespace {

using testing::ElementsAre;
using testing::Field;
using testing::FieldsAre;
using testing::Pair;

class Detector : public testing::Test {
 protected:
  std::shared_ptr<Task> make_task(int64_t class_count, const std::string& yaml) {
    Options options(parse_yaml(yaml, ""));
    const LayerContext layer_context{&get_cpu_kernels(), &collectives_};
    return make_detection_plan(options).build(
        {.layer_context = layer_context,
         .data = {.fields = {.has_boxes = true}, .class_count = class_count},
         .backbone = [&] { return make_yolo_nas_factory(options, YoloNasSize::small)(layer_context, 3); }});
  }

  Collectives collectives_;
};

TEST_F(Detector, HasPublishedParameterCount) {
  for (const auto& [class_count, expected] : {std::pair{80, 12'878'304}, {3, 12'843'577}}) {
    int64_t parameter_count = 0;
    for (const at::Tensor& parameter : make_task(class_count, "{}")->parameters())
      parameter_count += parameter.numel();
    EXPECT_EQ(parameter_count, expected);
  }
}

TEST_F(Detector, FusedOutputsMatchUnfused) {
  at::manual_seed(3);
  const at::NoGradGuard no_grad;
  const auto task = make_task(3, "{width: 0.25}");
  initialize_weights(*task, 1);
  for (const at::Tensor& parameter : task->parameters()) {
    if (parameter.dim() == 1) parameter.add_(at::randn_like(parameter), 0.1);
  }
  const Inputs inputs{.views = {at::randn({4, 3, 96, 128}).contiguous(at::MemoryFormat::ChannelsLast)}};
  // Adapt the running statistics to the input, so that the outputs depend on it.
  for (int pass = 0; pass < 80; ++pass) task->outputs(inputs);

  task->eval();
  const auto fused_outputs = task->outputs(inputs);
  yolo::set_fused(*task, false);
  const auto unfused_outputs = task->outputs(inputs);
  for (size_t output_index = 0; output_index < fused_outputs.size(); ++output_index) {
    const at::Tensor& expected = unfused_outputs[output_index].second;
    const auto compute_relative_error = [&](const at::Tensor& difference) {
      return (difference.abs().max() / expected.abs().max()).item<double>();
    };
    EXPECT_GT(compute_relative_error(expected[0] - expected[1]), 1e-3);
    EXPECT_THAT(compute_relative_error(fused_outputs[output_index].second - expected),
                testing::AllOf(testing::Gt(0), testing::Lt(1e-4)));
  }
}

TEST_F(Detector, PaddingAndDuplicateBoxesDoNotChangeGradient) {
  at::manual_seed(4);
  const at::Tensor feature_map = at::randn({2, 3 + 4 * 5, 48, 48}, at::kDouble).requires_grad_();
  const auto compute_gradient = [&](const at::Tensor& boxes) {
    const HeadOutputs head_outputs = concatenate_levels(
        {{feature_map.slice(1, 0, 3), feature_map.slice(1, 3)}}, at::empty({2, 3, 384, 384}, at::kDouble));
    feature_map.mutable_grad() = at::Tensor();
    compute_detection_loss(head_outputs, boxes, collectives_).objective.backward();
    return feature_map.grad();
  };
  const at::Tensor boxes =
      at::tensor({0.F, 0.F, 0.F, 0.F, 30.F, 40.F, 1.F, 2.F, 50.F, 20.F, 90.F, 70.F}).view({2, 6});
  const at::Tensor expected = compute_gradient(boxes);
  EXPECT_EQ(expected.slice(1, 3).ne(0).any(1).sum().item<int64_t>(), 2 * 13);
  // Both counts need several chunks, and the second gives more candidates than there are anchor points.
  for (const int64_t padding_count : {100, 400}) {
    const at::Tensor padding = at::zeros({padding_count, 6});
    EXPECT_TRUE(
        at::allclose(compute_gradient(at::cat({padding, boxes, boxes, padding})), expected, 1e-12, 0));
    EXPECT_EQ(compute_gradient(padding).slice(1, 3).count_nonzero().item<int64_t>(), 0);
  }
}

TEST_F(Detector, SmallBoxTrainsItsNearestAnchorPoint) {
  const at::Tensor feature_map = at::zeros({1, 2 + 4 * 5, 4, 4}, at::kDouble).requires_grad_();
  const HeadOutputs head_outputs = concatenate_levels({{feature_map.slice(1, 0, 2), feature_map.slice(1, 2)}},
                                                      at::empty({1, 3, 32, 32}, at::kDouble));
  // The box of class 1 contains no anchor point. Its nearest one, (12, 20), predicts the box of class 0
  // exactly.
  const at::Tensor boxes =
      at::tensor({0.F, 0.F, -4.F, 4.F, 28.F, 36.F, 0.F, 1.F, 13.F, 17.F, 17.F, 19.F}).view({2, 6});
  compute_detection_loss(head_outputs, boxes, collectives_).objective.backward();
  const at::Tensor gradient = feature_map.grad()[0].select(1, 2).select(1, 1);
  // The soft target is 0.5, which equals the score. The background loss would lower it.
  EXPECT_GT(gradient[0].item<double>(), 0);
  EXPECT_NEAR(gradient[1].item<double>(), 0, 1e-6);
  // The distance to the left edge would be negative, so its target is bin 0.
  EXPECT_EQ(gradient.slice(0, 2, 7).argmin().item<int64_t>(), 0);
  EXPECT_LT(gradient[2].item<double>(), -1e-3);
}

TEST(Nms, SuppressesOverlappingBoxesOfTheSameClass) {
  const std::vector<Box> boxes{
      {2, 0, 12, 10, 0, 0.8F}, {4, 0, 14, 10, 0, 0.7F}, {0, 0, 10, 10, 0, 0.9F}, {0, 0, 10, 10, 1, 0.6F}};
  const auto has_score = [](float score) { return Field(&Box::score, score); };
  EXPECT_THAT(apply_nms(boxes, 0.5, 9), ElementsAre(has_score(0.9F), has_score(0.7F), has_score(0.6F)));
  EXPECT_THAT(apply_nms(boxes, 0.7, 2), ElementsAre(has_score(0.9F), has_score(0.8F)));
}

TEST(Nms, MapsBoxesToSourceImageAndDropsThoseInPadding) {
  const ViewTransform mirrored_letterbox{{200, 100}, {-0.5F, 0, 100, 0, 0.5F, 25}};
  EXPECT_THAT(map_boxes_to_original({{10, 20, 40, 50, 2, 0.5F}, {0, 0, 100, 24}}, mirrored_letterbox),
              ElementsAre(FieldsAre(120, 0, 180, 50, 2, 0.5F, false, false, 0)));
}

TEST(AveragePrecision, DistinguishesDuplicateClassNamesAndOmitsAbsentClasses) {
  const std::vector<Box> ground_truth{{0, 0, 9, 9, 0}, {0, 0, 9, 9, 2}};
  const std::vector<int64_t> object_counts{1, 0, 1};
  const std::vector<std::string> class_names{"cat", "dog", "cat"};
  EXPECT_THAT(compute_map_metrics(match_detections({{0, 0, 9, 9, 0}, {0, 0, 9, 9, 1}}, ground_truth),
                                  object_counts, class_names),
              ElementsAre(Pair("map50", 0.5), Pair("map", 0.5), Pair("map50/cat (0)", 1),
                          Pair("map/cat (0)", 1), Pair("map50/cat (2)", 0), Pair("map/cat (2)", 0)));
}

TEST(AveragePrecision, IgnoresOnlyDetectionsThatMatchADifficultObject) {
  const Box ordinary_box{0, 0, 10, 10};
  const Box difficult_box{.left = 100, .right = 200, .bottom = 100, .is_crowd = true, .is_difficult = true};
  const auto compute_map50 = [&](const std::vector<Box>& detections, const std::vector<Box>& ground_truth) {
    return compute_map_metrics(match_detections(detections, ground_truth), std::array<int64_t, 1>{1},
                               std::array<std::string, 1>{"a"})
        .front()
        .second;
  };
  // Two small detections inside the difficult box are false positives, which a crowd would absorb.
  EXPECT_NEAR(
      compute_map50({{110, 10, 120, 20}, {130, 10, 140, 20}, ordinary_box}, {ordinary_box, difficult_box}),
      1.0 / 3, 1e-9);
  EXPECT_EQ(compute_map50({difficult_box, difficult_box, ordinary_box}, {ordinary_box, difficult_box}), 1);
  // The highest IoU decides, even where an ordinary object also reaches the threshold.
  EXPECT_EQ(compute_map50({difficult_box}, {{100, 0, 200, 80}, difficult_box}), 0);
}

}  // namespace
}  // namespace headrace::detect
