#include "tasks/detect/detect.hpp"

#include <fmt/ranges.h>

#include "core/error.hpp"
#include "distributed/torch_pch.hpp"
#include "tasks/common/eval_transforms.hpp"
#include "tasks/detect/detection_evaluation.hpp"
#include "tasks/detect/loss.hpp"
#include "tasks/detect/neck_and_head.hpp"
#include "tasks/detect/nms.hpp"

namespace headrace {
namespace detect {
namespace {

constexpr const char* default_views = R"(
- {name: Mosaic, size: 640, until_epoch: -10}
- {name: YoloAffine, size: 640}
- RandomHSV
- RandomHorizontalFlip
- {name: Normalize, mean: 0.449, std: 0.226}
)";

constexpr int max_stride = 32;
constexpr int64_t min_candidate_count = 1000;

struct DetectOptions {
  double width_multiplier;
  double min_score;
  double nms_iou_threshold;
  int max_box_count;
};

class DetectionTask : public Task {
 public:
  DetectionTask(const TaskContext& context, const DetectOptions& options)
      : collectives_(context.layer_context.collectives),
        class_names_(context.data.class_names),
        class_count_(context.data.class_count),
        options_(options) {
    if (context.model) {
      model_ = register_module("model", context.model());
      return;
    }
    backbone_ = register_module("backbone", context.backbone());
    std::vector<int64_t> channel_counts;
    for (const FeatureInfo& feature_info : backbone_->enable_feature_maps(max_stride)) {
      if (const int expected_stride = 4 << channel_counts.size(); feature_info.stride != expected_stride) {
        fail_input(
            "the backbone returns a feature map of stride {} instead of {}; the task detect requires 4, 8, "
            "16 and 32",
            feature_info.stride, expected_stride);
      }
      channel_counts.push_back(feature_info.channel_count);
    }
    neck_ = register_module(
        "neck", std::make_shared<Neck>(context.layer_context, channel_counts, get_yolo_nas_size(*backbone_),
                                       options.width_multiplier));
    head_ = register_module("head", std::make_shared<Head>(context.layer_context, *neck_, class_count_,
                                                           options.width_multiplier));
  }

  void train(bool training) override {
    Task::train(training);
    yolo::set_fused(*this, !training);
  }

  at::Tensor targets(const Inputs& inputs) override {
    std::vector<float> values;
    for (size_t image_index = 0; image_index < inputs.batch->targets.boxes.size(); ++image_index) {
      for (const Box& box : inputs.batch->targets.boxes[image_index]) {
        if (box.is_crowd) continue;
        values.insert(values.end(), {static_cast<float>(image_index), static_cast<float>(box.label), box.left,
                                     box.top, box.right, box.bottom});
      }
    }
    return at::tensor(values).view({std::ssize(values) / 6, 6});
  }

  Loss loss(const Inputs& inputs) override {
    if (!is_set_predictor())
      return compute_detection_loss(forward_head(inputs.views[0]), inputs.targets, *collectives_);
    const at::Tensor loss = model_->compute_loss(inputs.views[0], inputs.targets);
    return {loss, {{"loss", loss}}};
  }

  bool supports_cuda_graph() const override { return !is_set_predictor(); }

  Metrics evaluate(Evaluation& evaluation) override {
    return evaluate_detector(
        evaluation, [&](const Inputs& inputs) { return predict(inputs); }, class_names_,
        parameters().front().device());
  }

  Prediction predict(const Inputs& inputs) final {
    const at::Tensor detections = select_candidates(inputs.views[0]).to(at::kCPU, at::kFloat);
    const int64_t candidate_count = detections.size(1);
    Prediction prediction;
    const auto values = detections.accessor<float, 3>();
    for (int64_t row = 0; row < values.size(0); ++row) {
      std::vector<Box> candidates;
      for (int64_t candidate_index = 0;
           candidate_index < candidate_count && values[row][candidate_index][5] > options_.min_score;
           ++candidate_index) {
        const auto detection = values[row][candidate_index];
        candidates.push_back({detection[0], detection[1], detection[2], detection[3],
                              static_cast<int64_t>(detection[4]), detection[5]});
      }
      const ViewTransform& view_transform = inputs.batch->view_transforms[inputs.batch_indices[row]];
      prediction.annotations.push_back(
          {.boxes = apply_nms(map_boxes_to_original(candidates, view_transform),
                              is_set_predictor() ? 1 : options_.nms_iou_threshold, options_.max_box_count)});
    }
    return prediction;
  }

  std::vector<std::pair<std::string, at::Tensor>> outputs(const Inputs& inputs) override {
    if (is_set_predictor()) {
      const std::vector<at::Tensor> model_outputs = model_->forward({inputs.views[0]});
      return {{"boxes", model_outputs[0]}, {"scores", model_outputs[1]}};
    }
    const HeadOutputs head_outputs = forward_head(inputs.views[0]);
    const NoAutocastGuard no_autocast;
    return {{"boxes", decode_boxes(head_outputs.distance_logits, head_outputs.anchor_points)},
            {"scores", no_autocast(head_outputs.class_logits).sigmoid()}};
  }

 private:
  /// Returns whether the model is of DETR's family. Such a model has its own loss, needs no NMS, and returns
  /// boxes [N, queries, 4] and scores [N, queries, classes].
  bool is_set_predictor() const { return model_ && model_->has_loss(); }

  /// Returns the best pairs of a box and a class by descending score, as [N, pairs, 6]: the corners, the
  /// label and the score. A box may predict several classes.
  at::Tensor select_candidates(const at::Tensor& images) const {
    const std::vector<at::Tensor> model_outputs =
        is_set_predictor() ? model_->forward({images}) : std::vector<at::Tensor>();
    const HeadOutputs head_outputs = is_set_predictor() ? HeadOutputs() : forward_head(images);
    const NoAutocastGuard no_autocast;
    const at::Tensor ranked_values =
        (is_set_predictor() ? model_outputs[1] : head_outputs.class_logits).flatten(1);
    const auto [top_values, flat_indices] = ranked_values.topk(
        std::min(ranked_values.size(1), std::max<int64_t>(min_candidate_count, 3 * options_.max_box_count)),
        1);
    const at::Tensor box_indices = at::floor_divide(flat_indices, class_count_);
    const at::Tensor image_indices = at::arange(images.size(0), flat_indices.options()).unsqueeze(1);
    const at::Tensor boxes =
        is_set_predictor() ? model_outputs[0].index({image_indices, box_indices})
                           : decode_boxes(head_outputs.distance_logits.index({image_indices, box_indices}),
                                          head_outputs.anchor_points.index({box_indices}));
    const at::Tensor scores = is_set_predictor() ? top_values : no_autocast(top_values).sigmoid();
    return at::cat({boxes, at::stack({no_autocast(flat_indices % class_count_), scores}, 2)}, 2);
  }

  HeadOutputs forward_head(const at::Tensor& images) const {
    if (model_) return concatenate_levels(split_level_outputs(model_->forward({images})), images);
    if (images.size(2) % max_stride != 0 || images.size(3) % max_stride != 0) {
      fail_input(
          "the views have {}x{} pixels; the task detect requires a width and height that are multiples of {}",
          images.size(3), images.size(2), max_stride);
    }
    return concatenate_levels(head_->forward(neck_->forward(backbone_->forward_feature_maps(images))),
                              images);
  }

  /// Splits a custom model's outputs, which concatenate each level's distance and class logits along the
  /// channels.
  std::vector<LevelOutputs> split_level_outputs(const std::vector<at::Tensor>& feature_maps) const {
    std::vector<LevelOutputs> levels;
    for (const at::Tensor& feature_map : feature_maps) {
      const int64_t distance_channel_count = feature_map.dim() == 4 ? feature_map.size(1) - class_count_ : 0;
      if (distance_channel_count < 8 || distance_channel_count % 4 != 0 ||
          feature_map.size(1) != feature_maps[0].size(1)) {
        fail_input(
            "the model returns a tensor of shape {}; for detect, return a tensor [N, 4 x bins + {} classes, "
            "H, W] for each level, with the same bin count of at least 2",
            feature_map.sizes().vec(), class_count_);
      }
      levels.push_back(
          {feature_map.slice(1, distance_channel_count), feature_map.slice(1, 0, distance_channel_count)});
    }
    if (levels.empty()) fail_input("the model returns no tensor; for detect, return one for each level");
    return levels;
  }

  Collectives* collectives_;
  std::vector<std::string> class_names_;
  int64_t class_count_;
  DetectOptions options_;
  std::shared_ptr<CustomModel> model_;  ///< If set, it replaces the backbone, neck and head.
  std::shared_ptr<Backbone> backbone_;
  std::shared_ptr<Neck> neck_;
  std::shared_ptr<Head> head_;
};

}  // namespace
}  // namespace detect

TaskPlan make_detection_plan(Options& options) {
  using namespace detect;
  const DetectOptions task_options{
      options.get<double>("width", 1, "the channel multiplier of the neck and the head", {0.01, 4}),
      options.get<double>("min_score", 0.01, "drops boxes whose score is at most this value", {0, 1}),
      options.get<double>("nms_iou", 0.7, "the IoU threshold of per-class NMS", {0, 1}),
      options.get<int>("max_boxes", 300, "the maximum number of detections per image", {1, 10'000})};
  const auto build_task = [task_options](const TaskContext& context) {
    if (context.data.class_count == 0)
      fail_input("data.train has no boxes and no class names; check its annotations");
    if (context.data.view_count != 1)
      fail_input("data.views has {} views; the task detect requires 1", context.data.view_count);
    return std::make_shared<DetectionTask>(context, task_options);
  };
  return {.build = build_task,
          .default_views = default_views,
          .watched_metric = "map",
          .metric_specs = {{"loss", MetricDirection::minimize},
                           {"class_loss", MetricDirection::minimize},
                           {"box_loss", MetricDirection::minimize},
                           {"dfl_loss", MetricDirection::minimize},
                           {"map", MetricDirection::maximize, MetricUnit::fraction},
                           {"map50", MetricDirection::maximize, MetricUnit::fraction},
                           {"f1", MetricDirection::maximize, MetricUnit::fraction}},
          .required_fields = {.has_boxes = true},
          .input_spec = {.allows_dynamic_size = true},
          .prediction_type = PredictionType::boxes,
          .make_evaluation_view = derive_letterbox_view,
          .default_backbone = "yolo_nas_s",
          .needs_feature_maps = true};
}

}  // namespace headrace
