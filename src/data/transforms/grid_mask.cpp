// Implements GridMask (Chen et al., 2020).

#include <cmath>
#include <numbers>

#include "data/transforms/arguments.hpp"

namespace headrace {
namespace {

Transform make_grid_mask(Options& options) {
  const double probability = parse_probability(options);
  const Interval period_range = parse_interval(
      options, "period", {0.1, 0.4}, "the grid period, as a fraction of the shorter side", {1e-3, 1});
  const Interval ratio_range =
      parse_interval(options, "ratio", {0.4, 0.4}, "the size of a hole, as a fraction of the period", {0, 1});
  const double max_degrees =
      options.get<double>("degrees", 0, "the maximum rotation angle of the grid", {0, 360});
  const ChannelValues fill(
      options, "fill",
      options.get<std::vector<double>>("fill", {0}, "the fill color of the holes", {-255, 255}));
  return {[=](TransformContext& context) {
    PhiloxGenerator& generator = context.generator;
    if (!generator.sample_bernoulli(probability)) return;
    const Size size = context.plan.size;
    const double period = period_range.sample_uniform(generator) * std::min(size.width, size.height);
    const double ratio = ratio_range.sample_uniform(generator);
    const double angle = generator.sample_uniform(-max_degrees, max_degrees);
    const std::array phase{generator.sample_uniform(), generator.sample_uniform()};
    context.record_parameters({{"period", period},
                               {"ratio", ratio},
                               {"angle", angle},
                               {"phase_x", phase[0]},
                               {"phase_y", phase[1]}});
    if (ratio == 0) return;
    const auto scaled_cos = static_cast<float>(std::cos(angle * std::numbers::pi / 180) / period);
    const auto scaled_sin = static_cast<float>(std::sin(angle * std::numbers::pi / 180) / period);
    const GridPattern grid{{scaled_cos, -scaled_sin, static_cast<float>(phase[0]), scaled_sin, scaled_cos,
                            static_cast<float>(phase[1])},
                           static_cast<float>(ratio)};
    context.plan.stages.emplace_back(
        Erase{.area = Rect::from_size(size), .value = fill.get_pixel_values(context.plan), .grid = grid});
  }};
}

}  // namespace

std::vector<TransformDefinition> get_grid_mask_transforms() {
  return {{"GridMask", "Erases a regular grid of squares.", make_grid_mask, omit_transform}};
}

}  // namespace headrace
