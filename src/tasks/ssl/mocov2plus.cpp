// MoCo v2+: contrasts each view with the momentum teacher's key of the other view. The negatives come from a
// queue of earlier keys.

#include "distributed/torch_pch.hpp"
#include "tasks/ssl/method.hpp"

namespace headrace::ssl {
namespace {

class MocoV2Plus : public Method {
 public:
  struct Settings {
    explicit Settings(Options& options)
        : ssl_options(options, {2048, 256}, {}),
          temperature(parse_temperature(options, 0.2)),
          queue_size(EmbeddingQueue::parse_capacity(options, 32768)),
          momentum_schedule(options, 0.99, 0.999) {}

    SslOptions ssl_options;
    double temperature;
    int queue_size;
    MomentumSchedule momentum_schedule;
  };

  MocoV2Plus(const TaskContext& context, const Settings& settings)
      : Method(context, settings.ssl_options),
        temperature_(settings.temperature),
        queue_(add_queue(settings.queue_size, /*view_count=*/2)) {
    add_teacher(context, settings.momentum_schedule);
  }

 private:
  at::Tensor compute_objective(const at::Tensor& embeddings, const LocalBatch& local_batch) override {
    const at::Tensor keys = l2_normalize(compute_teacher_embeddings(local_batch));
    const at::Tensor queries = l2_normalize(embeddings).flip(0) / temperature_;
    const at::Tensor positive_logits = (queries * keys).sum(-1, /*keepdim=*/true);
    const at::Tensor negative_logits = at::bmm(queries, queue_->enqueue(local_batch.all_gather(keys)).mT());
    return at::log_softmax(at::cat({positive_logits, negative_logits}, -1), -1).select(-1, 0).sum() /
           (-2 * local_batch.global_size);
  }

  double temperature_;
  std::shared_ptr<EmbeddingQueue> queue_;
};

}  // namespace

TaskPlan make_mocov2plus_plan(Options& options) { return make_method_plan<MocoV2Plus>(options); }

}  // namespace headrace::ssl
