#include "tasks/ssl/modules.hpp"

#include <numbers>

#include "distributed/torch_pch.hpp"
#include "tasks/common/classification_ops.hpp"

namespace headrace::ssl {

MomentumSchedule::MomentumSchedule(Options& options, double initial_momentum, double final_momentum)
    : endpoints(options.get<std::vector<double>>("momentum", {initial_momentum, final_momentum},
                                                 "the teacher's initial and final EMA momentum", {0, 1})) {
  if (endpoints.empty() || endpoints.size() > 2)
    options.reject_value("momentum", "use [first, last], or one value");
}

void Teacher::copy_student_weights() {
  const at::NoGradGuard no_grad;
  at::_foreach_copy_(parameters(), student_parameters_);
  if (!student_buffers_.empty()) at::_foreach_copy_(buffers(), student_buffers_);
}

void Teacher::update_ema(const TrainingProgress& progress) {
  const at::NoGradGuard no_grad;
  const double momentum = std::lerp(momentum_schedule_.endpoints.back(), momentum_schedule_.endpoints.front(),
                                    (1 + std::cos(std::numbers::pi * progress.fraction)) / 2);
  at::_foreach_lerp_(parameters(), student_parameters_, 1 - momentum);
}

int EmbeddingQueue::parse_capacity(Options& options, int default_value, int min_value) {
  return options.get<int>("queue", default_value,
                          "the number of embeddings from earlier batches in the queue",
                          {1.0 * min_value, 1 << 24});
}

at::Tensor EmbeddingQueue::enqueue(const at::Tensor& new_embeddings) {
  at::Tensor previous_embeddings = embeddings_.clone();
  const int64_t added_count = std::min(new_embeddings.size(1), embeddings_.size(1));
  const int64_t retained_count = embeddings_.size(1) - added_count;
  embeddings_.narrow(1, 0, added_count).copy_(new_embeddings.detach().narrow(1, 0, added_count));
  embeddings_.narrow(1, added_count, retained_count).copy_(previous_embeddings.narrow(1, 0, retained_count));
  return previous_embeddings;
}

at::Tensor EmbeddingQueue::find_neighbors_and_enqueue(const at::Tensor& embeddings,
                                                      const LocalBatch& local_batch, int64_t count) {
  const at::Tensor normalized_embeddings = l2_normalize(embeddings.detach());
  const at::Tensor support_set = enqueue(local_batch.all_gather(normalized_embeddings.narrow(0, 0, 1)))[0];
  const at::Tensor similarities = at::linear(normalized_embeddings, support_set);
  return at::embedding(support_set, count == 1 ? similarities.argmax(-1, /*keepdim=*/true)
                                               : std::get<1>(similarities.topk(count)));
}

void EmbeddingQueue::reset_parameters(PhiloxGenerator generator) {
  fill_normal(embeddings_, 1, generator);
  embeddings_.copy_(l2_normalize(embeddings_));
}

Prototypes::Settings::Settings(Options& options, int default_count, int default_frozen_epochs)
    : count(options.get<int>("prototypes", default_count, "the number of prototypes", {2, 1 << 20})),
      frozen_epochs(options.get<int>("frozen_epochs", default_frozen_epochs,
                                     "the number of initial epochs in which the prototypes are frozen",
                                     {0})) {}

Prototypes::Prototypes(const Settings& settings, int64_t embedding_dim)
    : weight_(register_parameter("weight", at::empty({settings.count, embedding_dim}))),
      frozen_epochs_(settings.frozen_epochs) {}

at::Tensor Prototypes::compute_cosines(const at::Tensor& embeddings) const {
  const at::Tensor gated_weight =
      weight_.requires_grad() ? at::lerp(weight_.detach(), weight_, gradient_gate_.value()) : weight_;
  return at::linear(l2_normalize(embeddings), l2_normalize(gated_weight));
}

void Prototypes::reset_parameters(PhiloxGenerator generator) {
  fill_normal(weight_, 1 / std::sqrt(3.0 * weight_.size(1)), generator);
}

int RandomMapping::parse_period(Options& options) {
  return options.get<int>("roma", 0,
                          "the resampling period of ROMA's random mapping, in epochs; 0 disables it", {0});
}

RandomMapping::RandomMapping(int period_epochs, int64_t embedding_dim)
    : period_epochs_(period_epochs),
      matrix_(period_epochs > 0 ? register_buffer("matrix", at::empty({embedding_dim, embedding_dim}))
                                : at::Tensor()) {}

void RandomMapping::reset_parameters(PhiloxGenerator generator) {
  seed_ = generator.generate_bits();
  if (period_epochs_ > 0) resample_matrix(0);
}

void RandomMapping::on_batch_start(const TrainingProgress& progress) {
  if (period_epochs_ > 0 && progress.epoch / period_epochs_ != period_index_)
    resample_matrix(progress.epoch / period_epochs_);
}

void RandomMapping::resample_matrix(int64_t period_index) {
  period_index_ = period_index;
  PhiloxGenerator generator(seed_, RngStream::model, period_index);
  const at::Tensor host_matrix = at::empty(matrix_.sizes());
  fill_normal(host_matrix, 1, generator);
  matrix_.copy_(host_matrix);
}

}  // namespace headrace::ssl
