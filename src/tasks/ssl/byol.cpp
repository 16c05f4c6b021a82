// BYOL: a predictor maps each view's embedding to a momentum teacher's embedding of the other view. In
// NNBYOL, the target is that embedding's nearest neighbor in a queue.

#include "distributed/torch_pch.hpp"
#include "tasks/ssl/method.hpp"

namespace headrace::ssl {
namespace {

class Byol : public Method {
 public:
  struct Settings {
    Settings(Options& options, bool uses_neighbors)
        : ssl_options(options, {4096, 256}, {.use_batch_norm = true}),
          predictor_widths(parse_layer_widths(options, "predictor", {4096})),
          momentum_schedule(options, 0.99, 1),
          queue_size(uses_neighbors ? EmbeddingQueue::parse_capacity(options, 65536) : 0) {}

    SslOptions ssl_options;
    std::vector<int> predictor_widths;
    MomentumSchedule momentum_schedule;
    int queue_size;
  };

  Byol(const TaskContext& context, const Settings& settings)
      : Method(context, settings.ssl_options), predictor_(add_predictor(context, settings.predictor_widths)) {
    add_teacher(context, settings.momentum_schedule);
    if (settings.queue_size > 0) queue_ = add_queue(settings.queue_size);
  }

 private:
  // The loss is the sum of 2 - 2 cos over both directions.
  at::Tensor compute_objective(const at::Tensor& embeddings, const LocalBatch& local_batch) override {
    at::Tensor targets = compute_teacher_embeddings(local_batch);
    if (queue_) targets = queue_->find_neighbors_and_enqueue(targets, local_batch).squeeze(2);
    const at::Tensor negative_cosine =
        local_batch.compute_negative_cosine(local_batch.forward_head(*predictor_, embeddings), targets);
    return 4 * (local_batch.scale_by_batch_fraction(at::ones_like(negative_cosine)) + negative_cosine);
  }

  std::shared_ptr<Mlp> predictor_;
  std::shared_ptr<EmbeddingQueue> queue_;  ///< Null unless the targets are nearest neighbors.
};

}  // namespace

TaskPlan make_byol_plan(Options& options) {
  return make_method_plan<Byol>(options, /*uses_neighbors=*/false);
}
TaskPlan make_nnbyol_plan(Options& options) {
  return make_method_plan<Byol>(options, /*uses_neighbors=*/true);
}

}  // namespace headrace::ssl
