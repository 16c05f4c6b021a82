// Text-line recognition with connectionist temporal classification (CTC).

#include "core/error.hpp"
#include "core/text/edit_distance.hpp"
#include "core/text/unicode.hpp"
#include "distributed/torch_pch.hpp"
#include "nn/async_copy.hpp"
#include "nn/backbones/crnn.hpp"
#include "tasks/evaluation.hpp"
#include "tasks/text/ctc_tokenizer.hpp"
#include "tasks/text/length_checker.hpp"
#include "tasks/text/sequence_head.hpp"

namespace headrace {
namespace {

constexpr const char* default_views = R"(
- {name: ResizeHeight, height: 32}
- Grayscale
- {name: Normalize, mean: 0.5, std: 0.5}
)";

class TextRecognitionTask : public Task {
 public:
  explicit TextRecognitionTask(const TaskContext& context)
      : kernels_(*context.layer_context.kernels),
        tokenizer_(context.data.class_names, context.data.is_right_to_left) {
    if (context.model) {
      model_ = register_module("model", context.model());
      return;
    }
    backbone_ = register_module("backbone", context.backbone());
    if (!std::dynamic_pointer_cast<SequenceBackbone>(backbone_))
      sequence_head_ =
          register_module("head", std::make_shared<SequenceHead>(backbone_->enable_feature_maps(32)));
    head_ = register_module(
        "fc", std::make_shared<Linear>(sequence_head_ ? SequenceHead::feature_count : backbone_->features(),
                                       tokenizer_.get_class_count()));
  }

  at::Tensor targets(const Inputs& inputs) final {
    length_checker_.begin_batch(inputs, is_training());
    std::vector<LabelSequence> sequences(inputs.batch_indices.size());
    for (size_t row = 0; row < sequences.size(); ++row)
      sequences[row] = tokenizer_.encode(get_target_text(inputs, row));
    return pad_label_sequences(sequences);
  }

  Loss loss(const Inputs& inputs) override {
    const at::Tensor means =
        compute_loss_sums(compute_ctc_output(inputs), inputs.targets) / inputs.global_size;
    return {means[0], {{"loss", means[0]}, {"too_short", means[1]}}};
  }

  Metrics evaluate(Evaluation& evaluation) override {
    SampleRows samples;
    const std::vector<double> means =
        evaluation.compute_means_and_rows(5, 1, samples, [&](const Inputs& inputs) {
          const CtcOutput output = compute_ctc_output(inputs);
          const at::Tensor sums =
              compute_loss_sums(output, copy_to_device_async(targets(inputs), inputs.widths.device()));
          const std::vector<LabelSequence> decoded_sequences = output.decode_greedy();
          std::vector<int64_t> distances;
          int64_t edit_count = 0;
          int64_t character_count = 0;
          int64_t exact_match_count = 0;
          for (size_t row = 0; row < decoded_sequences.size(); ++row) {
            const std::u32string target_text = get_target_text(inputs, row);
            const int64_t distance =
                compute_edit_distance(decode_utf8(tokenizer_.decode(decoded_sequences[row])), target_text);
            distances.push_back(distance);
            edit_count += distance;
            character_count += std::ssize(target_text);
            exact_match_count += distance == 0 ? 1 : 0;
          }
          const at::Tensor counts = at::tensor({edit_count, character_count, exact_match_count}, at::kDouble);
          return std::pair(at::cat({sums, counts.to(sums.device())}), at::tensor(distances).unsqueeze(1));
        });
    evaluation.details().worst_samples = samples.find_worst(samples.values.squeeze(1));
    const double error_rate = means[2] / means[3];
    return {{"loss", means[0]},
            {"cer", error_rate},
            {"char_accuracy", 1 - error_rate},
            {"line_accuracy", means[4]},
            {"too_short", means[1]}};
  }

  Prediction predict(const Inputs& inputs) override {
    const CtcOutput output = compute_ctc_output(inputs);
    const std::vector<LabelSequence> decoded_sequences = output.decode_greedy();
    const at::Tensor losses = output.compute_losses(
        copy_to_device_async(pad_label_sequences(decoded_sequences), inputs.widths.device()));
    const at::Tensor confidences = losses.neg().exp().clamp_max(1).to(at::kCPU, at::kFloat);
    Prediction prediction;
    for (size_t row = 0; row < decoded_sequences.size(); ++row) {
      prediction.annotations.push_back({.text = tokenizer_.decode(decoded_sequences[row]),
                                        .confidence = confidences.data_ptr<float>()[row]});
    }
    return prediction;
  }

  std::vector<std::pair<std::string, at::Tensor>> outputs(const Inputs& inputs) override {
    const SequenceFeatures sequence_logits = compute_logits(inputs);
    return {{"logits", sequence_logits.values.transpose(0, 1)}, {"lengths", sequence_logits.lengths}};
  }

  std::vector<SampleWarning> take_warnings() override { return length_checker_.take_warnings(); }

 private:
  static std::u32string get_target_text(const Inputs& inputs, size_t row) {
    return decode_utf8(inputs.batch->targets.texts[inputs.batch_indices[row]]);
  }

  CtcOutput compute_ctc_output(const Inputs& inputs) const { return {kernels_, compute_logits(inputs)}; }

  SequenceFeatures compute_logits(const Inputs& inputs) const {
    if (model_) return compute_custom_model_logits(inputs);
    const SequenceFeatures features =
        sequence_head_
            ? sequence_head_->forward(backbone_->forward_feature_maps(inputs.views[0]), inputs.widths)
            : dynamic_cast<const SequenceBackbone&>(*backbone_)
                  .forward_sequence(inputs.views[0], inputs.widths);
    return {head_->forward(features.values), features.lengths};
  }

  SequenceFeatures compute_custom_model_logits(const Inputs& inputs) const {
    const at::Tensor& images = inputs.views[0];
    const std::vector<at::Tensor> model_outputs = model_->forward({images, inputs.widths});
    const at::Tensor& model_logits = model_outputs.at(0);
    if (model_logits.dim() != 3 || model_logits.size(0) != images.size(0) ||
        model_logits.size(2) != tokenizer_.get_class_count()) {
      fail_input(
          "the model returns logits of shape {} for {} lines; return [lines, steps, {}], for the blank "
          "and then the alphabet's {} characters",
          c10::str(model_logits.sizes()), images.size(0), tokenizer_.get_class_count(),
          tokenizer_.get_class_count() - 1);
    }
    const int64_t step_count = model_logits.size(1);
    if (model_outputs.size() == 1) {
      const at::Tensor scaled_widths = inputs.widths * step_count + images.size(3) - 1;
      return {model_logits.transpose(0, 1), at::div(scaled_widths, images.size(3), "floor")};
    }
    if (model_outputs[1].sizes() != inputs.widths.sizes() || model_outputs[1].is_floating_point())
      fail_input("the model's second output is not one integer per line; return each line's step count");
    return {model_logits.transpose(0, 1), model_outputs[1].to(model_logits.device(), at::kLong)};
  }

  /// Returns two sums over the batch: of the CTC losses, each divided by its target length, and of the lines
  /// that are too short.
  at::Tensor compute_loss_sums(const CtcOutput& output, const at::Tensor& padded_targets) {
    const at::Tensor loss =
        (output.compute_losses(padded_targets) / (padded_targets > 0).sum(0).clamp_min(1)).sum();
    return at::stack(
        {loss, length_checker_.count_too_short_lines(output, padded_targets).to(loss.scalar_type())});
  }

  const Kernels& kernels_;
  CtcTokenizer tokenizer_;
  std::shared_ptr<Backbone> backbone_;
  std::shared_ptr<SequenceHead> sequence_head_;  ///< Null if the backbone returns a sequence itself.
  std::shared_ptr<Linear> head_;
  std::shared_ptr<CustomModel> model_;  ///< If set, it replaces the backbone and the head.
  CtcLengthChecker length_checker_;
};

}  // namespace

TaskPlan make_text_recognition_plan(Options& /*options*/) {
  const auto build_task = [](const TaskContext& context) {
    if (context.data.view_count != 1)
      fail_input("data.views has {} views; the task text requires 1", context.data.view_count);
    return std::make_shared<TextRecognitionTask>(context);
  };
  TaskPlan plan{.build = build_task, .default_views = default_views, .watched_metric = "cer"};
  plan.metric_specs = {{"loss", MetricDirection::minimize},
                       {"too_short", MetricDirection::minimize},
                       {"cer", MetricDirection::minimize, MetricUnit::fraction},
                       {"char_accuracy", MetricDirection::maximize, MetricUnit::fraction},
                       {"line_accuracy", MetricDirection::maximize, MetricUnit::fraction}};
  plan.required_fields.has_text = true;
  plan.input_spec = {.has_line_widths = true, .allows_dynamic_size = true};
  plan.prediction_type = PredictionType::text;
  plan.default_backbone = "crnn";
  plan.needs_feature_maps = true;
  return plan;
}

}  // namespace headrace
