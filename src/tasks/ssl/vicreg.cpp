// VICReg: minimizes the distance between the two views' embeddings, while it preserves the variance of each
// dimension and decorrelates the dimensions. VIbCReg penalizes correlations instead of covariances, and
// whitens the embeddings.

#include "core/error.hpp"
#include "distributed/torch_pch.hpp"
#include "tasks/ssl/method.hpp"

namespace headrace::ssl {
namespace {

/// IterNorm (Huang et al., 2019): whitens groups of dimensions by Newton's iteration, and scales them. It has
/// no bias, which the loss would cancel.
class IterNorm : public torch::nn::Module {
 public:
  IterNorm(int64_t embedding_dim, int64_t group_count)
      : group_count_(group_count), weight_(register_parameter("weight", at::ones({embedding_dim}))) {
    if (embedding_dim % group_count != 0)
      fail_input("task.whitening_groups is {}; use a divisor of the embedding dimension, {}", group_count,
                 embedding_dim);
  }

  /// `embeddings` is [views, global batch, D], and has a zero mean.
  at::Tensor forward(const at::Tensor& embeddings) const {
    constexpr int iteration_count = 5;
    const at::Tensor groups = embeddings.unflatten(2, {group_count_, -1}).transpose(1, 2);
    const at::Tensor identity = at::eye(groups.size(3), groups.options());
    const at::Tensor covariances = at::matmul(groups.mT(), groups) / groups.size(2) + 1e-5 * identity;
    const at::Tensor traces = (covariances * identity).sum({2, 3}, /*keepdim=*/true);
    const at::Tensor normalized_covariances = covariances / traces;
    at::Tensor inverse_root = 1.5 * identity - 0.5 * normalized_covariances;
    for (int iteration = 1; iteration < iteration_count; ++iteration)
      inverse_root = 1.5 * inverse_root -
                     0.5 * at::matmul(at::linalg_matrix_power(inverse_root, 3), normalized_covariances);
    return at::matmul(groups, (inverse_root * traces.rsqrt()).mT()).transpose(1, 2).flatten(2) * weight_;
  }

 private:
  int64_t group_count_;
  at::Tensor weight_;
};

/// Returns the sum of the squared off-diagonal elements of x^T x, over all views of `x`. `diagonal` is
/// [views, D].
at::Tensor sum_squared_off_diagonal(const at::Tensor& x, const at::Tensor& diagonal) {
  return compute_squared_product_norm(x, x) - diagonal.square().sum();
}

class Vicreg : public Method {
 public:
  struct Settings {
    Settings(Options& options, bool is_vibcreg)
        : ssl_options(options, {2048, 2048, 2048},
                      {.use_batch_norm = true,
                       .hidden_activation = is_vibcreg ? MlpOptions::HiddenActivation::gelu
                                                       : MlpOptions::HiddenActivation::relu}),
          invariance_weight(options.get<double>(
              "invariance_weight", 25, "the weight of the mean squared distance between the views", {0})),
          variance_weight(options.get<double>(
              "variance_weight", 25,
              "the weight of the hinge loss on the standard deviations, summed over both views", {0})),
          covariance_weight(options.get<double>(
              "covariance_weight", is_vibcreg ? 200 : 1,
              is_vibcreg ? "the weight of the mean squared correlation, summed over both views"
                         : "the weight of the squared covariances, summed over both views",
              {0})),
          uses_correlations(is_vibcreg) {
      if (is_vibcreg)
        whitening_group_count =
            options.get<int>("whitening_groups", 64,
                             "the number of groups of dimensions that IterNorm whitens; 0 disables it", {0});
    }

    SslOptions ssl_options;
    double invariance_weight;
    double variance_weight;
    double covariance_weight;
    bool uses_correlations;
    int whitening_group_count = 0;
  };

  Vicreg(const TaskContext& context, const Settings& settings)
      : Method(context, settings.ssl_options), settings_(settings) {
    if (settings.whitening_group_count > 0)
      whitening_ = register_module(
          "whitening", std::make_shared<IterNorm>(get_embedding_dim(), settings.whitening_group_count));
  }

 private:
  at::Tensor compute_objective(const at::Tensor& embeddings, const LocalBatch& local_batch) override {
    at::Tensor global_embeddings = local_batch.all_gather(embeddings);
    at::Tensor centered_embeddings = global_embeddings - global_embeddings.mean(1, /*keepdim=*/true);
    if (whitening_) global_embeddings = centered_embeddings = whitening_->forward(centered_embeddings);
    centered_embeddings = centered_embeddings / std::sqrt(std::max<int64_t>(local_batch.global_size - 1, 1));
    const at::Tensor variances = centered_embeddings.square().sum(1);
    const at::Tensor variance_loss = at::relu(1 - (variances + 1e-4).sqrt()).sum();
    at::Tensor covariance_loss;
    if (settings_.uses_correlations) {
      const at::Tensor inverse_variances = variances.clamp_min(1e-24).reciprocal();
      covariance_loss = sum_squared_off_diagonal(centered_embeddings * inverse_variances.sqrt().unsqueeze(1),
                                                 variances * inverse_variances) /
                        get_embedding_dim();
    } else {
      covariance_loss = sum_squared_off_diagonal(centered_embeddings, variances);
    }
    const at::Tensor invariance_loss = (global_embeddings[0] - global_embeddings[1]).square().mean();
    return local_batch.scale_by_batch_fraction(
        settings_.invariance_weight * invariance_loss +
        (settings_.variance_weight * variance_loss + settings_.covariance_weight * covariance_loss) /
            get_embedding_dim());
  }

  Settings settings_;
  std::shared_ptr<IterNorm> whitening_;  ///< May be null.
};

}  // namespace

TaskPlan make_vicreg_plan(Options& options) {
  return make_method_plan<Vicreg>(options, /*is_vibcreg=*/false);
}
TaskPlan make_vibcreg_plan(Options& options) {
  return make_method_plan<Vicreg>(options, /*is_vibcreg=*/true);
}

}  // namespace headrace::ssl
