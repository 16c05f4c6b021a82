#pragma once

#include "tasks/evaluation.hpp"

namespace headrace::detect {

/// Collective. Returns the mAP of the boxes that `predict` returns, "f1" over all classes at an IoU of 0.5,
/// and the "score_threshold" that maximizes it. `device` is the model's.
Metrics evaluate_detector(Evaluation& evaluation, const std::function<Prediction(const Inputs&)>& predict,
                          const std::vector<std::string>& class_names, at::Device device);

}  // namespace headrace::detect
