#include "tasks/ssl/dino.hpp"

#include "distributed/torch_pch.hpp"

namespace headrace::ssl {

Dino::Settings::Settings(Options& options, int default_prototype_count, double default_momentum)
    : ssl_options(options, {2048, 2048, 256},
                  {.hidden_activation = MlpOptions::HiddenActivation::gelu, .use_small_init = true}),
      temperature(parse_temperature(options, 0.1)),
      prototype_settings(options, default_prototype_count, 1),
      momentum_schedule(options, default_momentum, 1),
      initial_teacher_temperature(options.get<double>("teacher_warmup_temperature", 0.04,
                                                      "the teacher's initial temperature", {1e-6})),
      final_teacher_temperature(
          options.get<double>("teacher_temperature", 0.07, "the teacher's temperature after warmup", {1e-6})),
      warmup_epochs(options.get<int>("teacher_warmup_epochs", 0,
                                     "the length of the teacher's temperature warmup, in epochs", {0})),
      center_momentum(
          options.get<double>("center_momentum", 0.9, "the EMA momentum of the teacher's center", {0, 1})) {
  ssl_options.supports_multi_crop = true;
}

Dino::Dino(const TaskContext& context, const Settings& settings)
    : Method(context, settings.ssl_options),
      settings_(settings),
      prototypes_(register_module(
          "prototypes", std::make_shared<Prototypes>(settings.prototype_settings, get_embedding_dim()))),
      teacher_prototypes_(
          add_teacher(context, settings.momentum_schedule)
              .add_module("prototypes", *prototypes_,
                          std::make_shared<Prototypes>(settings.prototype_settings, get_embedding_dim()))),
      center_(register_buffer("center", at::zeros({settings.prototype_settings.count}))) {}

void Dino::on_batch_start(const TrainingProgress& progress) {
  prototypes_->on_batch_start(progress);
  const double warmup_fraction =
      progress.epoch >= settings_.warmup_epochs
          ? 1
          : static_cast<double>(progress.epoch) / std::max(settings_.warmup_epochs - 1, 1);
  teacher_temperature_.set_value(
      std::lerp(settings_.initial_teacher_temperature, settings_.final_teacher_temperature, warmup_fraction),
      center_);
}

at::Tensor Dino::compute_objective(const at::Tensor& embeddings, const LocalBatch& local_batch) {
  return compute_image_loss(embeddings, compute_teacher_embeddings(local_batch), local_batch);
}

at::Tensor Dino::compute_image_loss(const at::Tensor& embeddings, const at::Tensor& teacher_embeddings,
                                    const LocalBatch& local_batch) {
  const at::Tensor teacher_logits = teacher_prototypes_->compute_cosines(teacher_embeddings);
  const at::Tensor targets = compute_targets(teacher_logits, center_);
  center_.lerp_(local_batch.all_reduce(teacher_logits.flatten(0, 1).sum(0)) / (2 * local_batch.global_size),
                1 - settings_.center_momentum);
  return local_batch.compute_cross_view_entropy(
      targets, prototypes_->compute_cosines(embeddings) / settings_.temperature);
}

at::Tensor Dino::compute_targets(const at::Tensor& teacher_logits, const at::Tensor& center) const {
  return at::softmax((teacher_logits - center).div_(teacher_temperature_.value()), -1);
}

TaskPlan make_dino_plan(Options& options) { return make_method_plan<Dino>(options); }

}  // namespace headrace::ssl
