// NNCLR: contrasts each embedding's nearest neighbor in a queue with the other view's prediction.

#include "distributed/torch_pch.hpp"
#include "tasks/ssl/method.hpp"

namespace headrace::ssl {
namespace {

class Nnclr : public Method {
 public:
  struct Settings {
    explicit Settings(Options& options)
        : ssl_options(options, {2048, 2048, 256},
                      {.use_batch_norm = true, .output_norm = MlpOptions::OutputNorm::batch_norm}),
          predictor_widths(parse_layer_widths(options, "predictor", {4096})),
          temperature(parse_temperature(options, 0.2)),
          queue_size(EmbeddingQueue::parse_capacity(options, 65536)) {}

    SslOptions ssl_options;
    std::vector<int> predictor_widths;
    double temperature;
    int queue_size;
  };

  Nnclr(const TaskContext& context, const Settings& settings)
      : Method(context, settings.ssl_options),
        temperature_(settings.temperature),
        predictor_(add_predictor(context, settings.predictor_widths)),
        queue_(add_queue(settings.queue_size)) {}

 private:
  at::Tensor compute_objective(const at::Tensor& embeddings, const LocalBatch& local_batch) override {
    const at::Tensor neighbors = queue_->find_neighbors_and_enqueue(embeddings, local_batch).squeeze(2);
    return local_batch.compute_info_nce(
        neighbors, l2_normalize(local_batch.forward_head(*predictor_, embeddings)), temperature_);
  }

  double temperature_;
  std::shared_ptr<Mlp> predictor_;
  std::shared_ptr<EmbeddingQueue> queue_;
};

}  // namespace

TaskPlan make_nnclr_plan(Options& options) { return make_method_plan<Nnclr>(options); }

}  // namespace headrace::ssl
