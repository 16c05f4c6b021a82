// Supervised contrastive learning: as SimCLR, but every embedding of the same class is a positive.

#include "core/error.hpp"
#include "distributed/torch_pch.hpp"
#include "tasks/ssl/method.hpp"

namespace headrace::ssl {
namespace {

class Supcon : public Method {
 public:
  struct Settings {
    explicit Settings(Options& options)
        : ssl_options(options, {2048, 256}, {}), temperature(parse_temperature(options, 0.2)) {}

    SslOptions ssl_options;
    double temperature;
  };

  Supcon(const TaskContext& context, const Settings& settings)
      : Method(context, settings.ssl_options), temperature_(settings.temperature) {}

 private:
  at::Tensor compute_objective(const at::Tensor& embeddings, const LocalBatch& local_batch) override {
    if (local_batch.inputs.labels.dim() != 1)
      fail_input("data.views mixes labels, which the task supcon cannot use; remove MixUp and CutMix");
    const auto [cosines, self_mask, positive_indices] = local_batch.compute_similarities(embeddings);
    const at::Tensor labels = local_batch.inputs.labels.repeat({2, 1});
    const at::Tensor positive_mask =
        (labels.view({2 * local_batch.recorded_batch_size, 1}) == local_batch.all_gather(labels).flatten())
            .logical_and(~self_mask);
    const at::Tensor log_probs =
        at::log_softmax((cosines / temperature_).masked_fill(self_mask, -INFINITY), 1);
    return (at::where(positive_mask, log_probs, 0).sum(1) / positive_mask.sum(1)).sum() /
           (-2 * local_batch.global_size);
  }

  double temperature_;
};

}  // namespace

TaskPlan make_supcon_plan(Options& options) {
  TaskPlan plan = make_method_plan<Supcon>(options);
  plan.required_fields.has_label = true;
  return plan;
}

}  // namespace headrace::ssl
