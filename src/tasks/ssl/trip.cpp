// Trip: a hinge and a logistic loss over all triplets of an anchor, its other view and a negative.

#include "distributed/torch_pch.hpp"
#include "tasks/ssl/method.hpp"

namespace headrace::ssl {
namespace {

class Trip : public Method {
 public:
  struct Settings {
    explicit Settings(Options& options)
        : ssl_options(options, {2048, 2048, 2048},
                      {.use_batch_norm = true,
                       .output_norm = MlpOptions::OutputNorm::batch_norm,
                       .hidden_activation = MlpOptions::HiddenActivation::leaky_relu}),
          temperature(parse_temperature(options, 0.5)),
          margin(options.get<double>("margin", 1, "the margin of the hinge loss", {0})),
          logistic_weight(options.get<double>("logistic_weight", 8, "the weight of the logistic loss", {0})),
          roma_period_epochs(RandomMapping::parse_period(options)) {}

    SslOptions ssl_options;
    double temperature;
    double margin;
    double logistic_weight;
    int roma_period_epochs;
  };

  Trip(const TaskContext& context, const Settings& settings)
      : Method(context, settings.ssl_options),
        settings_(settings),
        mapping_(register_module(
            "roma", std::make_shared<RandomMapping>(settings.roma_period_epochs, get_embedding_dim()))) {}

  void on_batch_start(const TrainingProgress& progress) override { mapping_->on_batch_start(progress); }

 private:
  at::Tensor compute_objective(const at::Tensor& embeddings, const LocalBatch& local_batch) override {
    const auto [cosines, self_mask, positive_indices] =
        local_batch.compute_similarities(mapping_->project_embeddings(embeddings));
    const at::Tensor negative_mask = (~self_mask).scatter(1, positive_indices.unsqueeze(1), false);
    const at::Tensor similarity_differences = cosines - cosines.gather(1, positive_indices.unsqueeze(1));
    const at::Tensor hinge_losses = at::relu(similarity_differences + settings_.margin) * negative_mask;
    const at::Tensor active_count = local_batch.all_reduce((hinge_losses > 0).sum()).clamp_min(1);
    const int64_t triplet_count =
        std::max<int64_t>(2 * local_batch.global_size * (2 * local_batch.global_size - 2), 1);
    const at::Tensor logistic_loss =
        (at::softplus(similarity_differences / settings_.temperature) * negative_mask).sum() / triplet_count;
    return hinge_losses.sum() / active_count + settings_.logistic_weight * logistic_loss;
  }

  Settings settings_;
  std::shared_ptr<RandomMapping> mapping_;
};

}  // namespace

TaskPlan make_trip_plan(Options& options) { return make_method_plan<Trip>(options); }

}  // namespace headrace::ssl
