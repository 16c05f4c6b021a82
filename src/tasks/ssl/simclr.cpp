// SimCLR: contrasts each embedding with its sample's other view. The negatives come from the global batch.

#include "distributed/torch_pch.hpp"
#include "tasks/ssl/method.hpp"

namespace headrace::ssl {
namespace {

class Simclr : public Method {
 public:
  struct Settings {
    explicit Settings(Options& options)
        : ssl_options(options, {2048, 256}, {}),
          temperature(parse_temperature(options, 0.2)),
          roma_period_epochs(RandomMapping::parse_period(options)) {}

    SslOptions ssl_options;
    double temperature;
    int roma_period_epochs;
  };

  Simclr(const TaskContext& context, const Settings& settings)
      : Method(context, settings.ssl_options),
        temperature_(settings.temperature),
        mapping_(register_module(
            "roma", std::make_shared<RandomMapping>(settings.roma_period_epochs, get_embedding_dim()))) {}

  void on_batch_start(const TrainingProgress& progress) override { mapping_->on_batch_start(progress); }

 private:
  at::Tensor compute_objective(const at::Tensor& embeddings, const LocalBatch& local_batch) override {
    const auto [cosines, self_mask, positive_indices] =
        local_batch.compute_similarities(mapping_->project_embeddings(embeddings));
    return summed_cross_entropy((cosines / temperature_).masked_fill(self_mask, -INFINITY),
                                positive_indices) /
           (2 * local_batch.global_size);
  }

  double temperature_;
  std::shared_ptr<RandomMapping> mapping_;
};

}  // namespace

TaskPlan make_simclr_plan(Options& options) { return make_method_plan<Simclr>(options); }

}  // namespace headrace::ssl
