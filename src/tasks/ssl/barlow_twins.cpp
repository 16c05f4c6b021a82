// Barlow Twins: drives the cross-correlation matrix of the two views' embeddings toward the identity.

#include "distributed/torch_pch.hpp"
#include "tasks/ssl/method.hpp"

namespace headrace::ssl {
namespace {

class BarlowTwins : public Method {
 public:
  struct Settings {
    explicit Settings(Options& options)
        : ssl_options(options, {2048, 2048, 2048}, {.use_batch_norm = true}),
          redundancy_weight(
              options.get<double>("redundancy_weight", 0.0051, "the weight of the off-diagonal terms", {0})),
          scale(options.get<double>("scale", 0.1, "multiplies the total loss", {0})) {}

    SslOptions ssl_options;
    double redundancy_weight;
    double scale;
  };

  BarlowTwins(const TaskContext& context, const Settings& settings)
      : Method(context, settings.ssl_options), settings_(settings) {}

 private:
  at::Tensor compute_objective(const at::Tensor& embeddings, const LocalBatch& local_batch) override {
    const at::Tensor global_embeddings = local_batch.all_gather(embeddings);
    const at::Tensor centered_embeddings = global_embeddings - global_embeddings.mean(1, /*keepdim=*/true);
    const at::Tensor standardized_embeddings =
        centered_embeddings * (centered_embeddings.square().mean(1, /*keepdim=*/true) + 1e-5).rsqrt();
    const at::Tensor diagonal = (standardized_embeddings[0] * standardized_embeddings[1]).mean(0);
    const at::Tensor off_diagonal =
        compute_squared_product_norm(standardized_embeddings[0], standardized_embeddings[1]) /
            (local_batch.global_size * local_batch.global_size) -
        diagonal.square().sum();
    return local_batch.scale_by_batch_fraction(
        settings_.scale * ((diagonal - 1).square().sum() + settings_.redundancy_weight * off_diagonal));
  }

  Settings settings_;
};

}  // namespace

TaskPlan make_barlow_twins_plan(Options& options) { return make_method_plan<BarlowTwins>(options); }

}  // namespace headrace::ssl
