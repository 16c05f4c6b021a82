// SwAV: every view predicts the prototype assignments of the first two views. The assignments are balanced
// over the global batch.

#include "distributed/torch_pch.hpp"
#include "tasks/ssl/method.hpp"

namespace headrace::ssl {
namespace {

class Swav : public Method {
 public:
  struct Settings {
    explicit Settings(Options& options)
        : ssl_options(options, {2048, 128}, {.use_batch_norm = true}),
          temperature(parse_temperature(options, 0.1)),
          prototype_settings(options, 3000, 2),
          epsilon(
              options.get<double>("sinkhorn_epsilon", 0.05, "the temperature of the assignments", {0.0125})),
          iteration_count(options.get<int>("sinkhorn_iterations", 3,
                                           "the number of Sinkhorn-Knopp iterations", {1, 1000})),
          queue_size(EmbeddingQueue::parse_capacity(options, 3840, 0)),
          queue_start_epoch(options.get<int>(
              "queue_epoch", 50, "the number of epochs before the assignments use the queue", {0})) {
      ssl_options.supports_multi_crop = true;
    }

    SslOptions ssl_options;
    double temperature;
    Prototypes::Settings prototype_settings;
    double epsilon;
    int iteration_count;
    int queue_size;
    int queue_start_epoch;
  };

  Swav(const TaskContext& context, const Settings& settings)
      : Method(context, settings.ssl_options),
        settings_(settings),
        prototypes_(register_module(
            "prototypes", std::make_shared<Prototypes>(settings.prototype_settings, get_embedding_dim()))),
        queue_(add_queue(settings.queue_size, /*view_count=*/2)) {}

  void on_batch_start(const TrainingProgress& progress) override {
    prototypes_->on_batch_start(progress);
    queue_weight_.set_value(progress.epoch >= settings_.queue_start_epoch ? 1 : 0, queue_->buffers()[0]);
  }

 private:
  at::Tensor compute_objective(const at::Tensor& embeddings, const LocalBatch& local_batch) override {
    const at::Tensor targets =
        compute_assignments(local_batch.all_gather(l2_normalize(embeddings.detach().narrow(0, 0, 2))));
    return local_batch.compute_cross_view_entropy(
        local_batch.select_local(targets), prototypes_->compute_cosines(embeddings) / settings_.temperature);
  }

  // Runs Sinkhorn-Knopp on the batch concatenated with the queue. The queue has weight 0 before
  // `queue_start_epoch`.
  at::Tensor compute_assignments(const at::Tensor& embeddings) {
    const at::NoGradGuard no_grad;
    at::Tensor assignments =
        (prototypes_->compute_cosines(at::cat({embeddings, queue_->enqueue(embeddings)}, 1)) /
         settings_.epsilon)
            .exp_();
    assignments.narrow(1, embeddings.size(1), settings_.queue_size).mul_(queue_weight_.value());
    for (int iteration = 0; iteration < settings_.iteration_count; ++iteration) {
      assignments.div_(assignments.sum(1, /*keepdim=*/true));
      assignments.div_(assignments.sum(2, /*keepdim=*/true).clamp_min(1e-37));
    }
    return assignments;
  }

  Settings settings_;
  std::shared_ptr<Prototypes> prototypes_;
  std::shared_ptr<EmbeddingQueue> queue_;
  DeviceScalar queue_weight_;
};

}  // namespace

TaskPlan make_swav_plan(Options& options) { return make_method_plan<Swav>(options); }

}  // namespace headrace::ssl
