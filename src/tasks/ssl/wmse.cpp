// W-MSE: whitens each view's embeddings within slices of the global batch, and minimizes the distance between
// the views.

#include "core/error.hpp"
#include "distributed/torch_pch.hpp"
#include "tasks/ssl/method.hpp"

namespace headrace::ssl {
namespace {

class Wmse : public Method {
 public:
  struct Settings {
    explicit Settings(Options& options)
        : ssl_options(options, {1024, 64}, {.use_batch_norm = true}),
          slice_size(options.get<int>(
              "whitening_size", 128,
              "the minimum number of samples that are whitened together, unless the batch is smaller", {2})),
          shrinkage(options.get<double>("whitening_eps", 0,
                                        "the weight of the identity in the covariance matrix", {0, 1})) {
      ssl_options.supports_multi_crop = true;
    }

    SslOptions ssl_options;
    int slice_size;
    double shrinkage;
  };

  Wmse(const TaskContext& context, const Settings& settings)
      : Method(context, settings.ssl_options), settings_(settings) {}

  // Some of the libraries behind the Cholesky decomposition cannot be captured.
  bool supports_cuda_graph() const override { return false; }

 private:
  // The batch is in random order, so its consecutive slices are random subsets.
  at::Tensor compute_objective(const at::Tensor& embeddings, const LocalBatch& local_batch) override {
    std::vector<at::Tensor> slices =
        local_batch.all_gather(embeddings)
            .tensor_split(std::max<int64_t>(local_batch.global_size / settings_.slice_size, 1), 1);
    for (at::Tensor& slice : slices) slice = whiten_slice(slice);
    const at::Tensor unit_embeddings = l2_normalize(at::cat(slices, 1));
    const int64_t view_count = embeddings.size(0);
    const at::Tensor cosine_sum = unit_embeddings.sum(0).square().sum() - unit_embeddings.square().sum();
    return local_batch.scale_by_batch_fraction(
        2 - 2 * cosine_sum / (view_count * (view_count - 1) * local_batch.global_size));
  }

  at::Tensor whiten_slice(const at::Tensor& slice) const {
    const int64_t sample_count = slice.size(1);
    if (sample_count <= get_embedding_dim() && settings_.shrinkage == 0) {
      fail_input(
          "the covariance of {} embeddings with {} dimensions is singular; increase global_batch_size and "
          "task.whitening_size, or set task.whitening_eps",
          sample_count, get_embedding_dim());
    }
    // An ill-conditioned covariance matrix needs float64.
    const at::Tensor centered = (slice - slice.mean(1, /*keepdim=*/true)).to(at::kDouble).mT();
    const at::Tensor covariance =
        at::lerp(at::matmul(centered, centered.mT()) / std::max<int64_t>(sample_count - 1, 1),
                 at::eye(get_embedding_dim(), centered.options()), settings_.shrinkage);
    const at::Tensor cholesky_factor = std::get<0>(at::linalg_cholesky_ex(covariance));
    return at::linalg_solve_triangular(cholesky_factor, centered, /*upper=*/false)
        .mT()
        .to(slice.scalar_type());
  }

  Settings settings_;
};

}  // namespace

TaskPlan make_wmse_plan(Options& options) { return make_method_plan<Wmse>(options); }

}  // namespace headrace::ssl
