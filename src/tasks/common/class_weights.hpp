#pragma once

#include "tasks/task.hpp"

namespace headrace {

/// The option `class_weights` of a task with one label or a multi-hot vector per image.
class ClassWeights {
 public:
  ClassWeights(Options& options, std::string_view help);

  /// Returns float64 [classes], or an undefined tensor if the option is not set. `compute_balanced` maps each
  /// class's number of training samples, and the size of the training set, to the weights. Throws InputError.
  at::Tensor compute_weights(const DatasetInfo& data,
                             const std::function<at::Tensor(const at::Tensor& class_counts,
                                                            int64_t sample_count)>& compute_balanced) const;

 private:
  bool is_balanced_;
  std::vector<double> weights_;
};

}  // namespace headrace
