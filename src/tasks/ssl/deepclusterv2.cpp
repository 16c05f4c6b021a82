// DeepCluster V2: each epoch clusters the embeddings that the previous ones have stored, and predicts each
// sample's clusters. The first epoch only stores embeddings.

#include "core/error.hpp"
#include "distributed/torch_pch.hpp"
#include "tasks/ssl/method.hpp"

namespace headrace::ssl {
namespace {

constexpr int64_t no_cluster = -1;

/// Runs spherical k-means on the L2-normalized `points`, updates `centroids`, and returns each point's
/// cluster.
at::Tensor run_kmeans(const at::Tensor& points, const at::Tensor& centroids, int iteration_count) {
  constexpr int64_t max_similarity_count = 1 << 24;
  const std::vector<at::Tensor> chunks =
      points.split(std::max<int64_t>(max_similarity_count / centroids.size(0), 1));
  const at::Tensor cluster_indices =
      at::arange(centroids.size(0), points.options().dtype(at::kLong)).unsqueeze(1);
  const auto assign_points = [&](const at::Tensor& chunk) { return at::linear(chunk, centroids).argmax(1); };
  for (int iteration = 0; iteration < iteration_count; ++iteration) {
    // Unlike index_add, a matrix product gives the same bits on every GPU of a job.
    const at::Tensor sums = at::zeros_like(centroids);
    for (const at::Tensor& chunk : chunks)
      sums.addmm_((assign_points(chunk) == cluster_indices).to(chunk.scalar_type()), chunk);
    centroids.copy_(at::where(sums.any(1, /*keepdim=*/true), l2_normalize(sums), centroids));
  }
  std::vector<at::Tensor> assignments;
  std::ranges::transform(chunks, std::back_inserter(assignments), assign_points);
  return at::cat(assignments);
}

class DeepClusterV2 : public Method {
 public:
  struct Settings {
    explicit Settings(Options& options)
        : ssl_options(options, {2048, 128}, {.use_batch_norm = true}),
          temperature(parse_temperature(options, 0.1)),
          cluster_count(
              options.get<int>("clusters", 3000, "the number of clusters of each clustering", {2, 1 << 20})),
          clustering_count(
              options.get<int>("clusterings", 3, "the number of independent clusterings", {1, 64})),
          iteration_count(
              options.get<int>("kmeans_iterations", 10, "the number of k-means iterations", {1, 1000})) {
      ssl_options.supports_multi_crop = true;
    }

    SslOptions ssl_options;
    double temperature;
    int cluster_count;
    int clustering_count;
    int iteration_count;
  };

  DeepClusterV2(const TaskContext& context, const Settings& settings)
      : Method(context, settings.ssl_options),
        settings_(settings),
        memory_(register_buffer("memory", at::zeros({2, context.data.sample_count, get_embedding_dim()}))),
        assignments_(register_buffer(
            "assignments",
            at::full({settings.clustering_count, context.data.sample_count}, no_cluster, at::kLong))),
        centroids_(register_buffer("centroids", at::zeros({settings.clustering_count, settings.cluster_count,
                                                           get_embedding_dim()}))) {
    if (settings.cluster_count > context.data.sample_count) {
      fail_input("task.clusters is {}, but data.train has {} samples; use fewer clusters",
                 settings.cluster_count, context.data.sample_count);
    }
  }

  void on_batch_start(const TrainingProgress& progress) override {
    if (!progress.is_epoch_start || progress.epoch == 0) return;
    // The last, partial batch of an epoch is dropped, so some samples may have no embedding yet.
    const at::Tensor stored_indices = memory_[0].any(1).nonzero().squeeze(1);
    const int64_t stored_count = stored_indices.numel();
    for (int index = 0; index < settings_.clustering_count && stored_count > 0; ++index) {
      const at::Tensor points = memory_[index % 2].index_select(0, stored_indices);
      const at::Tensor initial_indices =
          sample_permutation(PhiloxGenerator(seed_, RngStream::model, progress.epoch, index), stored_count)
              .take(at::arange(settings_.cluster_count) % stored_count);
      centroids_[index].copy_(points.index_select(0, initial_indices.to(points.device())));
      assignments_[index].index_copy_(0, stored_indices,
                                      run_kmeans(points, centroids_[index], settings_.iteration_count));
    }
  }

  at::Tensor targets(const Inputs& inputs) override { return get_sample_indices(inputs); }

 private:
  at::Tensor compute_objective(const at::Tensor& embeddings, const LocalBatch& local_batch) override {
    const at::Tensor unit_embeddings = l2_normalize(embeddings);
    const at::Tensor global_indices = local_batch.all_gather(local_batch.get_sample_targets().t())[0];
    // `data.balance` may repeat a sample. All of its writes must agree, or their order would matter.
    const at::Tensor first_rows = (global_indices.unsqueeze(1) == global_indices).to(at::kByte).argmax(1);
    memory_.index_copy_(
        1, global_indices,
        local_batch.all_gather(unit_embeddings.detach().narrow(0, 0, 2)).index_select(1, first_rows));

    const at::Tensor global_clusters = assignments_.index_select(1, global_indices);
    const at::Tensor clusters = local_batch.select_local(global_clusters);
    // The shape is [views, clusterings, N, clusters].
    const at::Tensor log_probabilities =
        at::matmul(unit_embeddings.unsqueeze(1) / settings_.temperature, centroids_.mT()).log_softmax(3);
    const at::Tensor losses =
        -log_probabilities.mean(0).gather(2, clusters.clamp_min(0).unsqueeze(2)).squeeze(2);
    return (losses * (clusters != no_cluster)).sum() / (global_clusters != no_cluster).sum().clamp_min(1);
  }

  Settings settings_;
  at::Tensor memory_;  ///< The latest embeddings of each sample's first two views, or zeros.
  at::Tensor assignments_;
  at::Tensor centroids_;
};

}  // namespace

TaskPlan make_deepclusterv2_plan(Options& options) { return make_method_plan<DeepClusterV2>(options); }

}  // namespace headrace::ssl
