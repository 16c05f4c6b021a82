#pragma once

#include "image/plan/plan.hpp"

namespace headrace {

/// A projective transform of points, as a row-major 3x3 matrix of arbitrary scale. Coordinates are measured
/// from pixel edges.
struct Homography {
  /// Returns the transform from the input of `warp` to its output.
  static Homography from_warp(const Warp& warp);
  /// Sets the coefficients of `warp`, so that this transform maps its input to its output.
  void assign_to_warp(Warp& warp) const;

  /// Returns the transform that applies `first`, and then this one.
  Homography operator*(const Homography& first) const;
  Homography compute_inverse() const;
  double compute_determinant() const;

  std::array<double, 9> matrix;
};

/// The effect of a projective warp on points, with the size of its output.
struct ProjectiveTransform {
  Keypoint operator()(Keypoint keypoint) const;
  Box operator()(const Box& box) const { return transform_corners(*this, box, size); }

  Homography homography;
  Size size;
};

}  // namespace headrace
