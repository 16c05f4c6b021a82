// Implements ElasticTransform.

#include "data/transforms/affine.hpp"
#include "image/cpu/kernels.hpp"
#include "image/plan/noise.hpp"

namespace headrace {
namespace {

using AxisValues = std::array<double, 2>;

AxisValues parse_axis_values(Options& options, std::string_view key, double default_value,
                             std::string_view help, ValueRange range) {
  const auto values = options.get<std::vector<double>>(key, {default_value}, help, range);
  if (values.empty() || values.size() > 2) options.reject_value(key, "use one value, or [x, y]");
  return {values.front(), values.back()};
}

// Fills `plane` with uniform noise from -`amplitude` to `amplitude`.
void fill_uniform_noise(uint64_t seed, double amplitude, const cpu::PlanarImage& plane) {
  const auto scale = static_cast<float>(amplitude / 32768);
  for (ptrdiff_t index = 0; index < plane.get_plane_size(); index += 4) {
    uint64_t bits = hash_noise_group(seed, index / 4);
    for (int lane = 0; lane < 4; ++lane, bits >>= 16)
      plane.data[index + lane] = (static_cast<float>(static_cast<int16_t>(bits)) + 0.5F) * scale;
  }
}

std::vector<float> sample_offsets(PhiloxGenerator& generator, Size size, AxisValues alpha, AxisValues sigma) {
  thread_local std::array<Buffer, 2> buffers;
  thread_local cpu::Scratch scratch;
  auto plane = cpu::PlanarImage::from_buffer(buffers[0], size, 1);
  auto other_plane = cpu::PlanarImage::from_buffer(buffers[1], size, 1);
  const auto blur_plane = [&](double blur_sigma, int radius_x, int radius_y) {
    if (blur_sigma == 0) return;
    cpu::apply_blur({static_cast<float>(blur_sigma), radius_x, radius_y}, plane, other_plane, scratch);
    std::swap(plane, other_plane);
  };
  std::vector<float> offsets;
  offsets.reserve(2 * size.get_area() + Displace::padding_count);
  for (int axis = 0; axis < 2; ++axis) {
    // In torchvision's normalized coordinates, the image spans 2 units.
    fill_uniform_noise(generator.generate_bits(), alpha[axis] / 2, plane);
    const int radius = static_cast<int>(8 * sigma[axis] + 1) / 2;
    blur_plane(sigma[0], radius, sigma[0] == sigma[1] ? radius : 0);
    if (sigma[0] != sigma[1]) blur_plane(sigma[1], 0, radius);
    for (int y = 0; y < size.height; ++y)
      offsets.insert(offsets.end(), plane.get_row(0, y), plane.get_row(0, y) + size.width);
  }
  offsets.resize(offsets.size() + Displace::padding_count);
  return offsets;
}

Transform make_elastic_transform(Options& options) {
  const AxisValues alpha =
      parse_axis_values(options, "alpha", 50, "the magnitude of the displacements, or [x, y]", {-1e6, 1e6});
  const AxisValues sigma =
      parse_axis_values(options, "sigma", 5,
                        "their smoothness: the standard deviation in pixels of a blur, or [x, y]", {0, 1000});
  const Interpolation interpolation = parse_warp_interpolation(options, "bilinear");
  const ChannelValues fill = parse_fill(options);
  return {[=](TransformContext& context) {
    Plan& plan = context.plan;
    context.record_parameters();
    plan.add_displacement(
        {{.matrix = {1, 0, 0, 0, 1, 0},
          .size = plan.size,
          .interpolation = interpolation,
          .fade_edge_to_black = true,
          .fill = fill.get_pixel_values(plan)},
         std::make_shared<std::vector<float>>(sample_offsets(context.generator, plan.size, alpha, sigma))});
  }};
}

}  // namespace

std::vector<TransformDefinition> get_elastic_transforms() {
  return {{"ElasticTransform", "Moves the pixels by a smooth random field.", make_elastic_transform,
           omit_transform}};
}

}  // namespace headrace
