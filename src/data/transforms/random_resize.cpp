// Implements the transforms that resize by a random scale.

#include "data/transforms/arguments.hpp"

namespace headrace {
namespace {

// Parses and applies `interpolation` and `antialias`, the last options of each resize transform.
struct Resizer {
  explicit Resizer(Options& options)
      : interpolation(parse_interpolation(options)), antialias(parse_antialias(options)) {}

  void operator()(TransformContext& context, Size output_size) const {
    context.record_parameters({{"height", 1.0 * output_size.height}, {"width", 1.0 * output_size.width}});
    context.plan.add_resize(output_size, interpolation, antialias);
  }

  Interpolation interpolation;
  bool antialias;
};

// Multiplies `size` by `factor`, and rounds down, as torchvision does.
Size scale_size(Size size, double factor) {
  const auto scale_extent = [&](int extent) {
    return static_cast<int>(std::clamp<double>(extent * factor, 1, max_image_pixel_count + 1));
  };
  return {scale_extent(size.width), scale_extent(size.height)};
}

Transform make_scale_jitter(Options& options) {
  const auto target_size = options.get_required<std::vector<int>>(
      "target_size", "the size that the image fits into at scale 1: one value, or [width, height]",
      {1, max_dimension});
  if (target_size.empty() || target_size.size() > 2)
    options.reject_value("target_size", "use one value or [width, height]");
  const Interval scale =
      parse_interval(options, "scale_range", {0.1, 2}, "the [min, max] scale factor", {1e-3, 1e3});
  return {[=, resize = Resizer(options)](TransformContext& context) {
    const Size size = context.plan.size;
    const double fit_scale =
        std::min(1.0 * target_size.front() / size.width, 1.0 * target_size.back() / size.height);
    resize(context, scale_size(size, fit_scale * scale.sample_uniform(context.generator)));
  }};
}

Transform make_random_shortest_size(Options& options) {
  const auto min_sizes = options.get_required<std::vector<int>>(
      "min_size", "the candidate lengths of the shorter side", {1, max_dimension});
  if (min_sizes.empty()) options.reject_value("min_size", "specify at least one size");
  const auto max_size =
      options.get_optional<int>("max_size", "the maximum length of the longer side", {1, max_dimension});
  return {[=, resize = Resizer(options)](TransformContext& context) {
    const Size size = context.plan.size;
    const auto [shorter_length, longer_length] = std::minmax(size.width, size.height);
    const double factor =
        1.0 * min_sizes[context.generator.sample_integer(std::ssize(min_sizes))] / shorter_length;
    resize(context, scale_size(size, max_size ? std::min(factor, 1.0 * *max_size / longer_length) : factor));
  }};
}

Transform make_random_resize(Options& options) {
  const int min_size =
      options.get_required<int>("min_size", "the minimum length of the shorter side", {1, max_dimension});
  const int max_size = options.get_required<int>("max_size", "the exclusive upper bound of the shorter side",
                                                 {2, max_dimension});
  if (max_size <= min_size) options.reject_value("max_size", "use a value greater than min_size");
  return {[=, resize = Resizer(options)](TransformContext& context) {
    resize(context,
           compute_resized_size(
               context.plan.size,
               min_size + static_cast<int>(context.generator.sample_integer(max_size - min_size)), {}));
  }};
}

Transform make_random_zoom_out(Options& options) {
  const ChannelValues fill = parse_fill(options);
  const Interval side_range = parse_interval(options, "side_range", {1, 4},
                                             "the [min, max] ratio of canvas size to image size", {1, 1e3});
  return {[=, probability = parse_probability(options)](TransformContext& context) {
    PhiloxGenerator& generator = context.generator;
    if (!generator.sample_bernoulli(probability)) return;
    const Size image_size = context.plan.size;
    const Size canvas_size = scale_size(image_size, side_range.sample_uniform(generator));
    const auto left = static_cast<int>(generator.sample_integer(canvas_size.width - image_size.width));
    const Rect rect{-left,
                    -static_cast<int>(generator.sample_integer(canvas_size.height - image_size.height)),
                    canvas_size.width, canvas_size.height};
    context.record_rect(rect);
    context.plan.add_padded_crop(rect, PaddingMode::constant, fill.get_pixel_values(context.plan));
  }};
}

Transform make_random_zoom(Options& options) {
  const Interval scale = parse_interval(options, "scale", {0.9, 1.3},
                                        "the [min, max] scale factor; values above 1 zoom in", {1e-2, 1e2});
  const ChannelValues fill = parse_fill(options);
  return {[=, resize = Resizer(options)](TransformContext& context) {
    const Size size = context.plan.size;
    const Size zoomed_size = scale_size(size, scale.sample_uniform(context.generator));
    resize(context, zoomed_size);
    context.plan.add_padded_crop({(zoomed_size.width - size.width) / 2,
                                  (zoomed_size.height - size.height) / 2, size.width, size.height},
                                 PaddingMode::constant, fill.get_pixel_values(context.plan));
  }};
}

void derive_target_letterbox(const ConfigNode& transform, EvaluationBuilder& builder) {
  // target_size is [width, height], and Letterbox takes [height, width].
  ConfigNode size = *transform.find("target_size");
  std::ranges::reverse(size.items);
  builder.add_letterbox(make_sized_transform("Letterbox", size, transform));
}

void derive_mean_shortest_size(const ConfigNode& transform, EvaluationBuilder& builder) {
  const auto [min_length, max_length] = std::ranges::minmax(parse_dimensions(transform, "min_size"));
  builder.add_resize(make_mean_resize(min_length, max_length, transform));
}

void derive_mean_resize(const ConfigNode& transform, EvaluationBuilder& builder) {
  builder.add_resize(make_mean_resize(parse_dimensions(transform, "min_size")[0],
                                      parse_dimensions(transform, "max_size")[0], transform));
}

}  // namespace

std::vector<TransformDefinition> get_random_resize_transforms() {
  return {
      {"ScaleJitter", "Resizes the image to fit a target size multiplied by a random scale.",
       make_scale_jitter, derive_target_letterbox},
      {"RandomShortestSize", "Resizes the shorter side to a length sampled from a list.",
       make_random_shortest_size, derive_mean_shortest_size},
      {"RandomResize", "Resizes the shorter side to a random length.", make_random_resize,
       derive_mean_resize},
      {"RandomZoomOut", "Puts the image at a random position on a larger canvas.", make_random_zoom_out,
       omit_transform},
      {"RandomZoom", "Zooms about the center, and keeps the size.", make_random_zoom, omit_transform},
  };
}

}  // namespace headrace
