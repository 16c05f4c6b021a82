#include "image/plan/homography.hpp"

#include <algorithm>
#include <cmath>

namespace headrace {
namespace {

constexpr Homography index_to_edge{{1, 0, 0.5, 0, 1, 0.5, 0, 0, 1}};
constexpr Homography edge_to_index{{1, 0, -0.5, 0, 1, -0.5, 0, 0, 1}};

}  // namespace

Homography Homography::from_warp(const Warp& warp) {
  Homography output_to_input{};
  std::ranges::copy(warp.denominator, std::ranges::copy(warp.matrix, output_to_input.matrix.begin()).out);
  return index_to_edge * output_to_input.compute_inverse() * edge_to_index;
}

void Homography::assign_to_warp(Warp& warp) const {
  const auto values = (edge_to_index * compute_inverse() * index_to_edge).matrix;
  const double scale = std::hypot(values[6], values[7], values[8]);
  for (size_t index = 0; index < values.size(); ++index)
    (index < 6 ? warp.matrix[index] : warp.denominator[index - 6]) =
        static_cast<float>(values[index] / scale);
}

Homography Homography::operator*(const Homography& first) const {
  Homography product{};
  for (int index = 0; index < 9; ++index) {
    for (int term = 0; term < 3; ++term)
      product.matrix[index] += matrix[index / 3 * 3 + term] * first.matrix[3 * term + index % 3];
  }
  return product;
}

// The scale is arbitrary, so the adjugate serves as the inverse.
Homography Homography::compute_inverse() const {
  const auto get_element = [&](int row, int column) { return matrix[row % 3 * 3 + column % 3]; };
  Homography adjugate{};
  for (int index = 0; index < 9; ++index) {
    const int row = index % 3;
    const int column = index / 3;
    adjugate.matrix[index] = get_element(row + 1, column + 1) * get_element(row + 2, column + 2) -
                             get_element(row + 1, column + 2) * get_element(row + 2, column + 1);
  }
  return adjugate;
}

double Homography::compute_determinant() const { return (*this * compute_inverse()).matrix[0]; }

Keypoint ProjectiveTransform::operator()(Keypoint keypoint) const {
  const auto multiply_row = [&](int row) {
    const double* elements = &homography.matrix[3 * row];
    return elements[0] * keypoint.x + elements[1] * keypoint.y + elements[2];
  };
  return move_keypoint(keypoint, static_cast<float>(multiply_row(0) / multiply_row(2)),
                       static_cast<float>(multiply_row(1) / multiply_row(2)), size);
}

}  // namespace headrace
