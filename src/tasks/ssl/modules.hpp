#pragma once

#include "tasks/ssl/local_batch.hpp"

// The building blocks of the self-supervised methods.

namespace headrace::ssl {

/// A scalar that changes between steps. It is stored on the device, so that a CUDA graph replay reads the
/// current value.
class DeviceScalar {
 public:
  /// Sets the value. The first call takes the device and the dtype from `reference`.
  void set_value(double value, const at::Tensor& reference) {
    if (!value_.defined()) value_ = reference.new_empty({});
    value_.fill_(value);
  }
  const at::Tensor& value() const { return value_; }

 private:
  at::Tensor value_;
};

/// The EMA momentum of a teacher, which follows a half-cosine from its initial to its final value.
struct MomentumSchedule {
  MomentumSchedule(Options& options, double initial_momentum, double final_momentum);

  /// The initial and the final momentum, or one constant momentum.
  std::vector<double> endpoints;
};

/// A momentum teacher: copies of modules whose parameters are exponential moving averages (EMA) of the
/// student's. Its batch-norm layers track separate running statistics.
class Teacher : public torch::nn::Module {
 public:
  explicit Teacher(MomentumSchedule schedule) : momentum_schedule_(std::move(schedule)) {}

  /// Registers and returns `teacher`, a frozen module with the architecture of `student` whose weights it
  /// tracks.
  template <class ModuleType>
  std::shared_ptr<ModuleType> add_module(const std::string& name, const ModuleType& student,
                                         std::shared_ptr<ModuleType> teacher) {
    std::ranges::copy(student.parameters(), std::back_inserter(student_parameters_));
    std::ranges::copy(student.buffers(), std::back_inserter(student_buffers_));
    for (const at::Tensor& parameter : teacher->parameters()) parameter.set_requires_grad(false);
    return register_module(name, std::move(teacher));
  }
  void copy_student_weights();
  void update_ema(const TrainingProgress& progress);

 private:
  MomentumSchedule momentum_schedule_;
  std::vector<at::Tensor> student_parameters_;
  std::vector<at::Tensor> student_buffers_;
};

/// A FIFO queue of the latest L2-normalized embeddings of each view, from all ranks. It is initialized
/// randomly.
class EmbeddingQueue : public InitializedModule {
 public:
  EmbeddingQueue(int64_t view_count, int64_t capacity, int64_t embedding_dim)
      : embeddings_(register_buffer("rows", at::empty({view_count, capacity, embedding_dim}))) {}
  static int parse_capacity(Options& options, int default_value, int min_value = 1);

  /// Adds `new_embeddings`, evicts the oldest entries, and returns the previous contents.
  at::Tensor enqueue(const at::Tensor& new_embeddings);
  /// Returns the `count` nearest entries of each of this rank's `embeddings`, as [views, N, count, D], and
  /// then enqueues the first view. The queue must have one view.
  at::Tensor find_neighbors_and_enqueue(const at::Tensor& embeddings, const LocalBatch& local_batch,
                                        int64_t count = 1);
  void reset_parameters(PhiloxGenerator generator) override;

 private:
  at::Tensor embeddings_;
};

/// Learned unit vectors to which embeddings are compared.
class Prototypes : public InitializedModule {
 public:
  struct Settings {
    Settings(Options& options, int default_count, int default_frozen_epochs);

    int count;
    int frozen_epochs;
  };
  Prototypes(const Settings& settings, int64_t embedding_dim);

  /// Freezes or unfreezes the prototypes. Call it before each training step if they are trainable.
  void on_batch_start(const TrainingProgress& progress) {
    gradient_gate_.set_value(progress.epoch >= frozen_epochs_ ? 1 : 0, weight_);
  }
  /// Returns the cosine similarities to the prototypes, as [views, N, count].
  at::Tensor compute_cosines(const at::Tensor& embeddings) const;
  void reset_parameters(PhiloxGenerator generator) override;

 private:
  at::Tensor weight_;
  int frozen_epochs_;
  DeviceScalar gradient_gate_;
};

/// The random mapping of ROMA: similarities are computed after a projection by a random matrix, which is
/// resampled every `period_epochs` epochs.
class RandomMapping : public InitializedModule {
 public:
  /// Returns the option `roma`, which is 0 if the mapping is disabled.
  static int parse_period(Options& options);
  /// If `period_epochs` is 0, the mapping is the identity.
  RandomMapping(int period_epochs, int64_t embedding_dim);

  void on_batch_start(const TrainingProgress& progress);
  at::Tensor project_embeddings(const at::Tensor& embeddings) const {
    return period_epochs_ > 0 ? at::matmul(embeddings, matrix_) : embeddings;
  }
  void reset_parameters(PhiloxGenerator generator) override;

 private:
  void resample_matrix(int64_t period_index);

  int period_epochs_;
  at::Tensor matrix_;
  uint64_t seed_ = 0;
  int64_t period_index_ = 0;
};

}  // namespace headrace::ssl
