// ReSSL: the first view's similarities to a queue match a momentum teacher's sharper ones for the second,
// weakly augmented view.

#include "distributed/torch_pch.hpp"
#include "tasks/ssl/method.hpp"

namespace headrace::ssl {
namespace {

class Ressl : public Method {
 public:
  struct Settings {
    explicit Settings(Options& options)
        : ssl_options(options, {4096, 256}, {}),
          temperature(parse_temperature(options, 0.1)),
          teacher_temperature(
              options.get<double>("teacher_temperature", 0.04, "the teacher's temperature", {1e-6})),
          queue_size(EmbeddingQueue::parse_capacity(options, 65536)),
          momentum_schedule(options, 0.99, 1) {
      ssl_options.has_asymmetric_views = true;
    }

    SslOptions ssl_options;
    double temperature;
    double teacher_temperature;
    int queue_size;
    MomentumSchedule momentum_schedule;
  };

  Ressl(const TaskContext& context, const Settings& settings)
      : Method(context, settings.ssl_options), settings_(settings), queue_(add_queue(settings.queue_size)) {
    add_teacher(context, settings.momentum_schedule);
  }

 private:
  at::Tensor compute_objective(const at::Tensor& embeddings, const LocalBatch& local_batch) override {
    const at::Tensor keys = l2_normalize(compute_teacher_embeddings(local_batch));
    const at::Tensor support_set = queue_->enqueue(local_batch.all_gather(keys))[0];
    const at::Tensor targets = at::linear(keys[0] / settings_.teacher_temperature, support_set).softmax(1);
    const at::Tensor logits = at::linear(l2_normalize(embeddings[0]) / settings_.temperature, support_set);
    return summed_cross_entropy(logits, targets) / local_batch.global_size;
  }

  Settings settings_;
  std::shared_ptr<EmbeddingQueue> queue_;
};

}  // namespace

TaskPlan make_ressl_plan(Options& options) { return make_method_plan<Ressl>(options); }

}  // namespace headrace::ssl
