// The methods of Plan that determine which part of the source image to decode, and at what scale.

#include "image/plan/index_mapping.hpp"
#include "image/plan/plan.hpp"

namespace headrace {
namespace {

std::pair<int, int> compute_source_span(const Resample& stage, const ResampleAxis& axis) {
  const FilterTaps first_taps = compute_taps(stage, axis, 0);
  const FilterTaps last_taps = compute_taps(stage, axis, axis.length - 1);
  // The one-pixel margin allows for executors that round differently.
  const int first = std::max(std::min(first_taps.first, last_taps.first) - 1, axis.start);
  const int end =
      std::min(std::max(first_taps.first + first_taps.count, last_taps.first + last_taps.count) + 1,
               axis.start + axis.extent);
  return {first, end - first};
}

}  // namespace

Rect Plan::compute_source_region() const {
  const auto [x, width] = compute_source_span(get_source_stage(), get_source_stage().x);
  const auto [y, height] = compute_source_span(get_source_stage(), get_source_stage().y);
  return {x, y, width, height};
}

int Plan::compute_max_reduction() const {
  const int downscale_factor = std::min(get_source_stage().x.extent / get_source_stage().x.resized_extent,
                                        get_source_stage().y.extent / get_source_stage().y.resized_extent);
  return downscale_factor >= 8 ? 8 : downscale_factor >= 4 ? 4 : downscale_factor >= 2 ? 2 : 1;
}

void Plan::apply_reduction(int factor) {
  auto& stage = std::get<Resample>(stages.front());
  for (ResampleAxis* axis : {&stage.x, &stage.y}) {
    const int end = (axis->start + axis->extent + factor / 2) / factor;
    axis->start = (axis->start + factor / 2) / factor;
    axis->extent = end - axis->start;
  }
}

}  // namespace headrace
