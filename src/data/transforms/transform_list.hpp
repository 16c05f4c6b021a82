#pragma once

#include <memory>
#include <vector>

namespace headrace {

/// A transform appends stages to a plan. It does not access pixels, is stateless, and is thread-safe.
struct Transform;
using TransformPtr = std::shared_ptr<const Transform>;

/// The transforms that produce one view of a sample, in order.
using TransformList = std::vector<TransformPtr>;

}  // namespace headrace
