#include "tasks/detect/head_outputs.hpp"

#include "distributed/torch_pch.hpp"
#include "nn/layers/layers.hpp"

namespace headrace::detect {

HeadOutputs concatenate_levels(const std::vector<LevelOutputs>& levels, const at::Tensor& images) {
  const at::TensorOptions float_options =
      images.options().dtype(at::promote_types(images.scalar_type(), at::kFloat));
  const auto flatten_spatial = [](const at::Tensor& feature_map) {
    return feature_map.permute({0, 2, 3, 1}).flatten(1, 2);
  };
  std::vector<at::Tensor> class_logits;
  std::vector<at::Tensor> distance_logits;
  std::vector<at::Tensor> anchor_points;
  for (const LevelOutputs& level : levels) {
    class_logits.push_back(flatten_spatial(level.class_logits));
    distance_logits.push_back(flatten_spatial(level.distance_logits));
    const int64_t height = level.class_logits.size(2);
    const int64_t width = level.class_logits.size(3);
    const double stride_x = static_cast<double>(images.size(3)) / width;
    const double stride_y = static_cast<double>(images.size(2)) / height;
    const at::Tensor x = (at::arange(width, float_options) + 0.5) * stride_x;
    const at::Tensor y = (at::arange(height, float_options) + 0.5) * stride_y;
    const at::Tensor strides = at::full({height, width}, stride_x, float_options);
    anchor_points.push_back(
        at::stack({x.expand({height, width}), y.unsqueeze(1).expand({height, width}), strides}, 2)
            .flatten(0, 1));
  }
  const at::Tensor all_distance_logits = at::cat(distance_logits, 1);
  return {at::cat(class_logits, 1), all_distance_logits.unflatten(2, {4, all_distance_logits.size(2) / 4}),
          at::cat(anchor_points)};
}

at::Tensor decode_boxes(const at::Tensor& distance_logits, const at::Tensor& anchor_points) {
  const NoAutocastGuard no_autocast;
  const at::Tensor bin_indices = at::arange(distance_logits.size(-1), anchor_points.options());
  const at::Tensor distances =
      at::matmul(no_autocast(distance_logits).softmax(-1), bin_indices) * anchor_points.slice(-1, 2, 3);
  const at::Tensor centers = anchor_points.slice(-1, 0, 2);
  return at::cat({centers - distances.slice(-1, 0, 2), centers + distances.slice(-1, 2, 4)}, -1);
}

}  // namespace headrace::detect
