// MoCo v3: contrasts each view's prediction with the momentum teacher's key of the other view. The negatives
// come from the global batch.

#include "distributed/torch_pch.hpp"
#include "tasks/ssl/method.hpp"

namespace headrace::ssl {
namespace {

class MocoV3 : public Method {
 public:
  struct Settings {
    explicit Settings(Options& options)
        : ssl_options(options, {4096, 256},
                      {.use_batch_norm = true, .output_norm = MlpOptions::OutputNorm::batch_norm_no_affine}),
          predictor_widths(parse_layer_widths(options, "predictor", {4096})),
          temperature(parse_temperature(options, 0.2)),
          momentum_schedule(options, 0.99, 1) {}

    SslOptions ssl_options;
    std::vector<int> predictor_widths;
    double temperature;
    MomentumSchedule momentum_schedule;
  };

  MocoV3(const TaskContext& context, const Settings& settings)
      : Method(context, settings.ssl_options),
        temperature_(settings.temperature),
        predictor_(add_predictor(context, settings.predictor_widths)) {
    add_teacher(context, settings.momentum_schedule);
  }

 private:
  // The loss of each direction is scaled by 2 * temperature.
  at::Tensor compute_objective(const at::Tensor& embeddings, const LocalBatch& local_batch) override {
    const at::Tensor queries = l2_normalize(local_batch.forward_head(*predictor_, embeddings));
    return 4 * temperature_ *
           local_batch.compute_info_nce(queries, l2_normalize(compute_teacher_embeddings(local_batch)),
                                        temperature_);
  }

  double temperature_;
  std::shared_ptr<Mlp> predictor_;
};

}  // namespace

TaskPlan make_mocov3_plan(Options& options) { return make_method_plan<MocoV3>(options); }

}  // namespace headrace::ssl
