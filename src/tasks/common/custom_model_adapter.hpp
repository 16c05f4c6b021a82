#pragma once

#include "nn/backbones/backbone.hpp"
#include "nn/custom_model.hpp"

namespace headrace {

/// Adapts a custom model to the `Backbone` interface, for tasks that evaluate features. The model returns its
/// head output [N, head_width] last, and may return features [N, F] first; otherwise the head output serves
/// as the features. The adapter registers no parameters or buffers.
class CustomModelAdapter : public Backbone {
 public:
  /// Throws InputError if the model's outputs have other shapes. `head_description` describes the expected
  /// head output in that message.
  CustomModelAdapter(std::shared_ptr<CustomModel> model, std::string_view head_description);

  /// Returns the features.
  at::Tensor forward(const at::Tensor& images) const override {
    return forward_features_and_head(images).first;
  }
  int64_t features() const override { return feature_count_; }
  /// Returns the features and the head output.
  std::pair<at::Tensor, at::Tensor> forward_features_and_head(const at::Tensor& images) const;
  int64_t head_width() const { return head_width_; }
  const CustomModel& model() const { return *model_; }

 private:
  std::shared_ptr<CustomModel> model_;
  int64_t feature_count_;
  int64_t head_width_;
};

}  // namespace headrace
