#include "tasks/detect/nms.hpp"

#include <cmath>
#include <functional>
#include <tuple>

#include "tasks/detect/iou.hpp"

namespace headrace::detect {

std::vector<Box> map_boxes_to_original(const std::vector<Box>& boxes, const ViewTransform& view_transform) {
  const auto& matrix = view_transform.image_to_view;
  const double determinant = double{matrix[0]} * matrix[4] - double{matrix[1]} * matrix[3];
  std::vector<Box> mapped_boxes;
  for (Box box : boxes) {
    const double x = (double{box.left} + box.right) / 2 - matrix[2];
    const double y = (double{box.top} + box.bottom) / 2 - matrix[5];
    const double half_width = (double{box.right} - box.left) / 2;
    const double half_height = (double{box.bottom} - box.top) / 2;
    const auto compute_interval = [&](double x_coefficient, double y_coefficient, double limit) {
      const double center = (x_coefficient * x + y_coefficient * y) / determinant;
      const double half_extent =
          (std::abs(x_coefficient) * half_width + std::abs(y_coefficient) * half_height) /
          std::abs(determinant);
      return std::pair<float, float>(std::clamp(center - half_extent, 0.0, limit),
                                     std::clamp(center + half_extent, 0.0, limit));
    };
    std::tie(box.left, box.right) =
        compute_interval(matrix[4], -matrix[1], view_transform.original_size.width);
    std::tie(box.top, box.bottom) =
        compute_interval(-matrix[3], matrix[0], view_transform.original_size.height);
    if (compute_area(box) > 0) mapped_boxes.push_back(box);
  }
  return mapped_boxes;
}

std::vector<Box> apply_nms(std::vector<Box> boxes, double iou_threshold, size_t max_box_count) {
  std::ranges::stable_sort(boxes, std::greater(), &Box::score);
  std::vector<Box> selected_boxes;
  for (const Box& box : boxes) {
    if (selected_boxes.size() == max_box_count) break;
    const auto is_suppressed_by = [&](const Box& selected_box) {
      return selected_box.label == box.label && compute_iou(box, selected_box) > iou_threshold;
    };
    if (std::ranges::none_of(selected_boxes, is_suppressed_by)) selected_boxes.push_back(box);
  }
  return selected_boxes;
}

}  // namespace headrace::detect
