#pragma once

#include "tasks/ssl/method.hpp"

namespace headrace::ssl {

/// DINO: every view predicts a momentum teacher's centered and sharpened output for the first two views.
class Dino : public Method {
 public:
  struct Settings {
    explicit Settings(Options& options, int default_prototype_count = 4096, double default_momentum = 0.9995);

    SslOptions ssl_options;
    double temperature;
    Prototypes::Settings prototype_settings;
    MomentumSchedule momentum_schedule;
    double initial_teacher_temperature;
    double final_teacher_temperature;
    int warmup_epochs;
    double center_momentum;
  };

  Dino(const TaskContext& context, const Settings& settings);

  void on_batch_start(const TrainingProgress& progress) override;

 protected:
  at::Tensor compute_objective(const at::Tensor& embeddings, const LocalBatch& local_batch) final;

  /// Returns this rank's loss for the projectors' outputs, and updates the center.
  at::Tensor compute_image_loss(const at::Tensor& embeddings, const at::Tensor& teacher_embeddings,
                                const LocalBatch& local_batch);
  /// Returns the teacher's distribution over the prototypes.
  at::Tensor compute_targets(const at::Tensor& teacher_logits, const at::Tensor& center) const;

  Settings settings_;
  std::shared_ptr<Prototypes> prototypes_;
  std::shared_ptr<Prototypes> teacher_prototypes_;

 private:
  at::Tensor center_;
  DeviceScalar teacher_temperature_;
};

}  // namespace headrace::ssl
