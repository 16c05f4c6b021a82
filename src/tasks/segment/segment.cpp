#include "tasks/segment/segment.hpp"

#include <fmt/ranges.h>

#include "core/error.hpp"
#include "data/sample_visualization.hpp"
#include "data/sources/registry.hpp"
#include "distributed/torch_pch.hpp"
#include "nn/layers/segmentation_ops.hpp"
#include "tasks/common/custom_criterion.hpp"
#include "tasks/common/eval_transforms.hpp"
#include "tasks/evaluation.hpp"
#include "tasks/segment/confusion_matrix.hpp"
#include "tasks/segment/deeplab.hpp"
#include "tasks/segment/original_resolution.hpp"
#include "tasks/segment/unet.hpp"

namespace headrace {
namespace {

using segment::ConfusionMatrix;
using segment::convert_mask;
using segment::DeepLabHead;
using segment::DeepLabOptions;
using segment::TileLogits;

// The confusion matrix has this many rows and columns, which take 128 MiB.
constexpr int max_segment_class_count = 4096;

constexpr const char* default_views = R"(
- {name: RandomResize, min_size: 256, max_size: 1024}
- {name: RandomCrop, size: 512, pad_if_needed: true}
- RandomHorizontalFlip
- {name: Normalize, mean: 0.449, std: 0.226}
)";

struct SegmentOptions {
  int class_count;                      ///< 0 until it is inferred from the dataset's class names.
  std::optional<int64_t> ignore_index;  ///< Unset until the class count determines the default.
  std::vector<double> class_weights;    ///< May be empty.
  double cross_entropy_weight;
  double dice_weight;
  double focal_gamma;
  int tile_size;
  bool has_unet_head;
  DeepLabOptions deeplab;  ///< U-Net uses only its `channel_count`.

  bool has_plain_cross_entropy() const {
    return class_weights.empty() && cross_entropy_weight == 1 && dice_weight == 0 && focal_gamma == 0;
  }
};

class SegmentationTask : public Task {
 public:
  SegmentationTask(const TaskContext& context, const SegmentOptions& options)
      : options_(options),
        class_names_(context.data.class_names),
        kernels_(*context.layer_context.kernels),
        collectives_(*context.layer_context.collectives),
        criterion_(context.criterion) {
    if (has_custom_loss()) register_module("loss", criterion_);
    if (context.model) {
      model_ = register_module("model", context.model());
    } else {
      backbone_ = register_module("backbone", context.backbone());
      const std::vector<FeatureInfo> feature_info =
          backbone_->enable_feature_maps(options.has_unet_head ? 32 : options.deeplab.output_stride);
      if (options.has_unet_head) {
        head_ = std::make_shared<segment::UNetHead>(context.layer_context, options.deeplab.channel_count,
                                                    feature_info, options.class_count);
      } else {
        head_ = std::make_shared<DeepLabHead>(context.layer_context, options.deeplab, feature_info,
                                              options.class_count);
      }
      register_module("head", head_);
    }
    class_weights_ = options.class_weights.empty() ? at::ones({options.class_count}, at::kDouble)
                                                   : at::tensor(options.class_weights, at::kDouble);
  }

  Loss loss(const Inputs& inputs) override {
    if (head_ && !options_.has_unet_head && inputs.global_size < 2)
      fail_input(
          "global_batch_size is 1, and the pooled branch's batch norm needs two samples; use 2 or more");
    if (has_custom_loss()) return compute_custom_loss(inputs);
    if (uses_model_loss()) {
      const at::Tensor loss = model_->compute_loss(inputs.views[0], inputs.masks);
      return {loss, {{"loss", loss}}};
    }
    const at::Tensor sums = collectives_.all_reduce(
        compute_class_sums(kernels_, compute_logits(inputs.views[0]), inputs.masks, options_.focal_gamma));
    // The copy occurs in the first step, which is never captured in a CUDA graph.
    class_weights_ = class_weights_.to(sums.device());
    // Every rank now has the loss of the global batch, so each scales it by its fraction of the samples.
    const double batch_fraction = static_cast<double>(inputs.masks.size(0)) / inputs.global_size;
    const at::Tensor loss = compute_loss_from_sums(sums) * batch_fraction;
    return {loss, {{"loss", loss}}};
  }

  bool supports_cuda_graph() const override { return !uses_model_loss(); }

  Metrics evaluate(Evaluation& evaluation) override {
    const std::vector<std::string>& class_names = evaluation.get_source().get_class_names();
    if (!class_names.empty() && !class_names_.empty() && class_names != class_names_) {
      fail_input(
          "the evaluation set has the classes [{}], but data.train has [{}]; use the same list for both",
          fmt::join(class_names, ", "), fmt::join(class_names_, ", "));
    }
    // Sums of multiples of this step are exact up to 2^39, so they do not depend on the world size.
    constexpr double quantization_step = 0x1p-14;
    at::Tensor sums = at::zeros({static_cast<int>(ClassSum::count), options_.class_count}, at::kDouble);
    ConfusionMatrix confusion_matrix(options_.class_count);
    if (criterion_) criterion_->begin_evaluation();
    const SampleRows samples = evaluation.collect_rows(1, [&](const Inputs& inputs) {
      std::vector<Mask> targets;
      std::vector<Mask> predictions = allocate_masks(inputs);
      for (const int64_t batch_index : inputs.batch_indices) {
        targets.push_back(load_target_mask(evaluation.get_source(), *inputs.batch, batch_index));
        TORCH_CHECK(
            targets.back().size == predictions[targets.size() - 1].size,
            evaluation.get_source().get_sample_name(inputs.batch->indices.get_data<int64_t>()[batch_index]),
            " changed during evaluation");
      }
      // A custom loss or metric receives entire images.
      for_each_tile(
          inputs, criterion_ ? INT_MAX : options_.tile_size, [&](size_t row, const TileLogits& logits) {
            const at::Tensor tile_sums = at::zeros_like(sums);
            logits.write_prediction(predictions[row], &targets[row], tile_sums.data_ptr<double>(),
                                    options_.focal_gamma);
            sums.add_(at::round(tile_sums / quantization_step), quantization_step);
            if (!criterion_) return;
            const at::Device device = inputs.views[0].device();
            criterion_->add_evaluation_batch(logits.upsample_logits(device),
                                             convert_mask(targets[row], options_.class_count).to(device));
          });
      std::vector<double> error_rates(targets.size());
      for (size_t row = 0; row < targets.size(); ++row)
        error_rates[row] = confusion_matrix.update(targets[row], predictions[row]);
      return at::tensor(error_rates).unsqueeze(1);
    });
    const at::Tensor counts = at::from_blob(confusion_matrix.counts().data(),
                                            {options_.class_count, options_.class_count}, at::kDouble);
    for (const at::Tensor& host_tensor : {sums, counts}) {
      const at::Tensor device_tensor = host_tensor.to(parameters().front().device());
      collectives_.all_reduce_in_place(device_tensor);
      host_tensor.copy_(device_tensor);
    }
    if (counts.sum().item<double>() == 0) {
      fail_input("every pixel of the evaluation masks is ignored; check task.ignore_index, which is {}",
                 *options_.ignore_index);
    }
    evaluation.set_confusion_matrix(confusion_matrix.to_confusion_counts());
    evaluation.details() = confusion_matrix.compute_details();
    evaluation.details().worst_samples = samples.find_worst(samples.values.squeeze(1));
    Metrics metrics = confusion_matrix.compute_metrics(class_names_, *options_.ignore_index);
    metrics.emplace(metrics.begin(), "loss", compute_loss_from_sums(sums).item<double>());
    return criterion_ ? criterion_->finish_evaluation(metrics) : metrics;
  }

  Prediction predict(const Inputs& inputs) override {
    std::vector<Mask> masks = allocate_masks(inputs);
    for_each_tile(inputs, options_.tile_size,
                  [&](size_t row, const TileLogits& logits) { logits.write_prediction(masks[row]); });
    Prediction prediction;
    for (Mask& mask : masks) prediction.annotations.push_back({.mask = std::move(mask)});
    return prediction;
  }

  std::vector<std::pair<std::string, at::Tensor>> outputs(const Inputs& inputs) override {
    return {{"logits", resize_feature_maps(compute_logits(inputs.views[0]), inputs.views[0].size(2),
                                           inputs.views[0].size(3))}};
  }

 private:
  bool has_custom_loss() const { return criterion_ && criterion_->has_loss(); }
  bool uses_model_loss() const { return model_ && model_->has_loss() && options_.has_plain_cross_entropy(); }

  // The logits are gathered before they are upsampled, which reduces the communication.
  Loss compute_custom_loss(const Inputs& inputs) {
    const at::Tensor logits =
        collectives_.all_gather(compute_logits(inputs.views[0]), 0, inputs.offset, inputs.global_size);
    const at::Tensor masks = collectives_.all_gather(inputs.masks, 0, inputs.offset, inputs.global_size);
    const NoAutocastGuard full_precision;
    return criterion_->compute_loss(
        inputs, resize_feature_maps(full_precision(logits), masks.size(1), masks.size(2)), masks);
  }

  /// Returns logits [N, classes, h, w] that cover the entire view.
  at::Tensor compute_logits(const at::Tensor& images) const {
    if (head_) return head_->forward(backbone_->forward_feature_maps(images));
    at::Tensor output = model_->forward({images}).at(0);
    if (output.dim() != 4 || output.size(0) != images.size(0) || output.size(1) != options_.class_count ||
        output.size(2) * output.size(3) == 0) {
      fail_input(
          "the model returns the shape {} for images of shape {}; the task segment needs logits [N, {}, "
          "height, width]",
          output.sizes().vec(), images.sizes().vec(), options_.class_count);
    }
    return output;
  }

  std::vector<Mask> allocate_masks(const Inputs& inputs) const {
    std::vector<Mask> masks;
    for (const int64_t batch_index : inputs.batch_indices) {
      const Size size = inputs.batch->view_transforms[batch_index].original_size;
      masks.push_back({std::vector<uint16_t>(size.get_area()), size, options_.class_count});
    }
    return masks;
  }

  /// Calls `callback` for each tile of each image. The logits are small, so the host upsamples them row by
  /// row, which bounds memory use for any mask size.
  void for_each_tile(const Inputs& inputs, int tile_size,
                     const std::function<void(size_t row, const TileLogits&)>& callback) const {
    const at::Tensor& images = inputs.views[0];
    const Size view_size{static_cast<int>(images.size(3)), static_cast<int>(images.size(2))};
    for (const segment::Tile& tile : segment::split_into_tiles(view_size, tile_size)) {
      const at::Tensor pixels =
          images.narrow(2, tile.input.y, tile.input.height).narrow(3, tile.input.x, tile.input.width);
      const at::Tensor logits = compute_logits(pixels.contiguous(at::MemoryFormat::ChannelsLast))
                                    .permute({0, 2, 3, 1})
                                    .to(at::kCPU, at::kFloat)
                                    .contiguous();
      for (size_t row = 0; row < inputs.batch_indices.size(); ++row)
        callback(row,
                 {logits[row], tile, view_size, inputs.batch->view_transforms[inputs.batch_indices[row]]});
    }
  }

  at::Tensor compute_loss_from_sums(const at::Tensor& sums) const {
    constexpr double eps = 1e-12;
    const at::Tensor class_weights = class_weights_.to(sums.device());
    const at::Tensor pixel_counts = get_class_sum(sums, ClassSum::pixel_count).detach();
    const at::Tensor cross_entropy = class_weights.dot(get_class_sum(sums, ClassSum::loss)) /
                                     class_weights.dot(pixel_counts).clamp_min(eps);
    const at::Tensor dice = 1 - 2 * get_class_sum(sums, ClassSum::overlap) /
                                    (get_class_sum(sums, ClassSum::predicted) + pixel_counts).clamp_min(eps);
    const at::Tensor is_present = (pixel_counts > 0).logical_and(class_weights > 0);
    return options_.cross_entropy_weight * cross_entropy +
           options_.dice_weight * (dice * is_present).sum() / is_present.sum().clamp_min(1);
  }

  SegmentOptions options_;
  std::vector<std::string> class_names_;
  const Kernels& kernels_;
  Collectives& collectives_;
  std::shared_ptr<CustomCriterion> criterion_;  ///< May be null.
  at::Tensor class_weights_;
  std::shared_ptr<CustomModel> model_;  ///< If set, it replaces the backbone and the head.
  std::shared_ptr<Backbone> backbone_;
  std::shared_ptr<segment::SegmentationHead> head_;
};

std::shared_ptr<Task> build_task(const TaskContext& context, SegmentOptions options) {
  if (context.data.view_count != 1)
    fail_input("data.views has {} views; the task segment requires 1", context.data.view_count);
  if (options.class_count == 0) {
    if (context.data.class_count < 2 || context.data.class_count > max_segment_class_count) {
      fail_input(
          "task.classes is not set, and data.train has {} class names; add task.classes=N, from 2 to {}, for "
          "masks with the labels 0 to N-1",
          context.data.class_count, max_segment_class_count);
    }
    options.class_count = context.data.class_count;
  }
  if (!options.ignore_index) options.ignore_index = get_default_ignore_index(options.class_count);
  if (!options.class_weights.empty() && std::ssize(options.class_weights) != options.class_count) {
    fail_input("task.class_weights has {} values; specify one for each of the {} classes",
               options.class_weights.size(), options.class_count);
  }
  return std::make_shared<SegmentationTask>(context, options);
}

void parse_head_options(Options& options, SegmentOptions& task_options) {
  const std::string head = options.get_choice(
      "head", "full", {"full", "lite", "unet"},
      "full is DeepLabV3+; lite omits its atrous pyramid (ASPP) and decoder; unet is the decoder of U-Net");
  const int output_stride = options.get<int>(
      "output_stride", 16, "for DeepLab, the stride of the backbone's last feature map: 8 or 16");
  if (output_stride != 8 && output_stride != 16) options.reject_value("output_stride", "use 8 or 16");
  const int rate_multiplier = 16 / output_stride;
  task_options.has_unet_head = head == "unet";
  task_options.deeplab = {
      head == "full", output_stride,
      options.get<int>("width", 256, "the channel count of the head", {8, 4096}),
      options
          .get_optional<std::vector<int>>(
              "rates", "the ASPP dilations; by default 6, 12 and 18, or twice those at stride 8", {1, 256})
          .value_or(std::vector{6 * rate_multiplier, 12 * rate_multiplier, 18 * rate_multiplier})};
}

}  // namespace

TaskPlan make_segmentation_plan(Options& options) {
  const int class_count =
      options
          .get_optional<int>(
              "classes",
              "the class count, including any background; by default, it is inferred from the dataset",
              {2, max_segment_class_count})
          .value_or(0);
  const auto ignore_index = options.get<int64_t>(
      "ignore_index", get_default_ignore_index(class_count),
      "the label of pixels that the loss and the metrics ignore; 65535 with over 255 classes",
      {0, wide_ignore_label});
  SegmentOptions task_options{
      class_count,
      class_count == 0 && ignore_index == ignore_label ? std::nullopt : std::optional(ignore_index),
      options
          .get_optional<std::vector<double>>("class_weights", "each class's weight in the cross-entropy",
                                             {0, 1e9})
          .value_or(std::vector<double>{}),
      options.get<double>("cross_entropy", 1, "the weight of the cross-entropy loss", {0, 1e9}),
      options.get<double>("dice", 0, "the weight of the Dice loss", {0, 1e9}),
      options.get<double>("focal_gamma", 0,
                          "if positive, the cross-entropy is the focal loss with this exponent", {0, 100}),
      options.get<int>("tile_size", 2048,
                       "evaluation and prediction split larger views into overlapping tiles of this size",
                       {128, 1e6})};
  parse_head_options(options, task_options);
  if (task_options.cross_entropy_weight + task_options.dice_weight == 0)
    options.reject_value("cross_entropy", "set it or task.dice to a weight above 0");
  if (!task_options.class_weights.empty() && std::ranges::max(task_options.class_weights) == 0)
    options.reject_value("class_weights", "set at least one class to a weight above 0");
  return {.build = [task_options](const TaskContext& context) { return build_task(context, task_options); },
          .default_views = default_views,
          .watched_metric = "miou",
          .metric_specs = {{"loss", MetricDirection::minimize},
                           {"miou", MetricDirection::maximize, MetricUnit::fraction},
                           {"iou", MetricDirection::maximize, MetricUnit::fraction},
                           {"pixel_accuracy", MetricDirection::maximize, MetricUnit::fraction}},
          .required_fields = {.has_mask = true},
          .input_spec = {.allows_dynamic_size = true},
          .prediction_type = PredictionType::masks,
          .configure_sources =
              [task_options](SourceOptions& source_options) {
                source_options.masks.class_count = task_options.class_count;
                source_options.masks.ignore_index = task_options.ignore_index;
                source_options.masks.needs_class_count = true;
              },
          .make_evaluation_view = derive_full_image_view,
          .evaluation_batch_size = 1,
          .accepts_custom_criterion = true,
          .needs_feature_maps = true};
}

}  // namespace headrace
