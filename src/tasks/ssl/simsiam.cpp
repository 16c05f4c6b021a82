// SimSiam: a predictor maps each view's embedding to that of the other view, which has a stop-gradient. In
// NNSiam, the target is that embedding's nearest neighbor in a queue.

#include "distributed/torch_pch.hpp"
#include "tasks/ssl/method.hpp"

namespace headrace::ssl {
namespace {

class Simsiam : public Method {
 public:
  struct Settings {
    Settings(Options& options, bool uses_neighbors)
        : ssl_options(options, {2048, 2048, 2048},
                      {.use_batch_norm = true, .output_norm = MlpOptions::OutputNorm::batch_norm_no_affine}),
          predictor_widths(parse_layer_widths(options, "predictor", {uses_neighbors ? 4096 : 512})),
          roma_period_epochs(RandomMapping::parse_period(options)),
          queue_size(uses_neighbors ? EmbeddingQueue::parse_capacity(options, 65536) : 0) {}

    SslOptions ssl_options;
    std::vector<int> predictor_widths;
    int roma_period_epochs;
    int queue_size;
  };

  Simsiam(const TaskContext& context, const Settings& settings)
      : Method(context, settings.ssl_options),
        predictor_(add_predictor(context, settings.predictor_widths)),
        mapping_(register_module(
            "roma", std::make_shared<RandomMapping>(settings.roma_period_epochs, get_embedding_dim()))) {
    if (settings.queue_size > 0) queue_ = add_queue(settings.queue_size);
  }

  std::vector<ParamGroupSpec> get_param_groups() const override {
    std::vector<ParamGroupSpec> groups = Method::get_param_groups();
    groups.push_back({.module_name = "predictor", .state_prefix = "steady.", .has_constant_lr = true});
    return groups;
  }
  void on_batch_start(const TrainingProgress& progress) override { mapping_->on_batch_start(progress); }

 private:
  at::Tensor compute_objective(const at::Tensor& embeddings, const LocalBatch& local_batch) override {
    const at::Tensor targets =
        queue_ ? queue_->find_neighbors_and_enqueue(embeddings, local_batch).squeeze(2) : embeddings.detach();
    return local_batch.compute_negative_cosine(
        mapping_->project_embeddings(local_batch.forward_head(*predictor_, embeddings)),
        mapping_->project_embeddings(targets));
  }

  std::shared_ptr<Mlp> predictor_;
  std::shared_ptr<RandomMapping> mapping_;
  std::shared_ptr<EmbeddingQueue> queue_;  ///< Null unless the targets are nearest neighbors.
};

}  // namespace

TaskPlan make_simsiam_plan(Options& options) {
  return make_method_plan<Simsiam>(options, /*uses_neighbors=*/false);
}
TaskPlan make_nnsiam_plan(Options& options) {
  return make_method_plan<Simsiam>(options, /*uses_neighbors=*/true);
}

}  // namespace headrace::ssl
