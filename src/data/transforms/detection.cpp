// Implements the single-image transforms of the YOLO detectors.

#include "data/transforms/detection.hpp"

#include "data/transforms/affine.hpp"

namespace headrace {
namespace {

Transform make_letterbox(Options& options) {
  Letterbox letterbox{.size = parse_size(options)};
  const ChannelValues fill = parse_fill(options, detection_fill);
  letterbox.is_centered =
      options.get<bool>("center", true, "pads all sides if true; otherwise, only the right and bottom");
  letterbox.allows_upscaling =
      options.get<bool>("scale_up", true, "upscales an image that is smaller than size");
  letterbox.interpolation = parse_interpolation(options);
  letterbox.antialias = parse_antialias(options);
  return {[=](TransformContext& context) { letterbox.resize_and_pad(context, fill); }};
}

// Selects the boxes that remain useful training targets after scaling and cropping.
struct BoxFilter {
  explicit BoxFilter(Options& options)
      : min_size(options.get<double>("min_size", 2, "drops boxes with a side under this many pixels", {0})),
        min_visible_fraction(options.get<double>(
            "min_visible", 0.1, "drops boxes whose visible area fraction is below this", {0, 1})),
        max_aspect_ratio(options.get<double>("max_aspect", 20,
                                             "drops clipped boxes whose aspect ratio is above this", {1})) {}

  bool should_keep(const Box& original_box, const Box& transformed_box, double scale) const {
    const auto [shorter_length, longer_length] = std::minmax(
        {transformed_box.right - transformed_box.left, transformed_box.bottom - transformed_box.top});
    const double unclipped_area =
        (original_box.right - original_box.left) * (original_box.bottom - original_box.top) * scale * scale;
    const double visible_fraction = shorter_length * longer_length / unclipped_area;
    // An unclipped box, such as that of a pole or a text line, may have any aspect ratio.
    const bool is_sliver = longer_length > max_aspect_ratio * shorter_length && visible_fraction < 0.99;
    return shorter_length >= min_size && visible_fraction >= min_visible_fraction * (1 - 1e-4) && !is_sliver;
  }

  double min_size;
  double min_visible_fraction;
  double max_aspect_ratio;
};

Transform make_yolo_affine(Options& options) {
  const Size size = parse_size(options);
  const Interval degrees = make_angle_interval(
      options, "degrees",
      options.get<std::vector<double>>(
          "degrees", {0}, "the maximum rotation angle in either direction, or [min, max]", {-360, 360}));
  const double max_translation = options.get<double>(
      "translate", 0.1, "the maximum translation, as a fraction of the output size", {0, 1});
  const auto scale_values = options.get<std::vector<double>>(
      "scale", {0.5, 1.5}, "the [min, max] scale factor, or its maximum deviation from 1", {0, 1e3});
  const Interval scale = make_interval(
      options, "scale",
      scale_values.size() == 1 ? std::vector{1 - scale_values[0], 1 + scale_values[0]} : scale_values);
  if (scale.low < 1e-3)
    options.reject_value("scale", "use scale factors of at least 0.001, such as [0.5, 1.5] or 0.5");
  const double max_shear =
      options.get<double>("shear", 0, "the maximum shear angle along each axis, in degrees", {0, 45});
  const ChannelValues fill = parse_fill(options, detection_fill);
  const BoxFilter box_filter(options);
  return {[=](TransformContext& context) {
    const auto sample_symmetric = [&](double max_magnitude) {
      return context.generator.sample_uniform(-max_magnitude, max_magnitude);
    };
    const AffineParameters affine{.angle = degrees.sample_uniform(context.generator),
                                  .translate = {sample_symmetric(max_translation * size.width),
                                                sample_symmetric(max_translation * size.height)},
                                  .scale = scale.sample_uniform(context.generator),
                                  .shear = {sample_symmetric(max_shear), sample_symmetric(max_shear)},
                                  .interpolation = Interpolation::bilinear,
                                  .output_size = size};
    affine.record_parameters(context);
    Warp warp = affine.make_warp(context.plan.size);
    warp.fill = fill.get_pixel_values(context.plan);
    const AffineTransform box_transform = AffineTransform::from_warp(warp);
    std::erase_if(context.plan.geometry.boxes, [&](const Box& box) {
      return !box_filter.should_keep(box, box_transform(box), affine.scale);
    });
    context.plan.add_warp(warp);
  }};
}

Transform make_random_hsv(Options& options) {
  const double max_hue_shift =
      options.get<double>("hue", 0.015, "the maximum shift, as a fraction of the hue circle", {0, 0.5});
  const double max_saturation_change =
      options.get<double>("saturation", 0.7, "the maximum deviation of the saturation factor from 1", {0, 1});
  const double max_value_change =
      options.get<double>("value", 0.4, "the maximum deviation of the value factor from 1", {0, 1});
  const double probability = parse_probability(options, 1);
  const auto apply_transform = [=](TransformContext& context) {
    if (!context.generator.sample_bernoulli(probability)) return;
    const double hue_shift = context.generator.sample_uniform(-max_hue_shift, max_hue_shift);
    const double saturation_gain =
        context.generator.sample_uniform(1 - max_saturation_change, 1 + max_saturation_change);
    const double value_gain = context.generator.sample_uniform(1 - max_value_change, 1 + max_value_change);
    context.record_parameters({{"hue", hue_shift}, {"saturation", saturation_gain}, {"value", value_gain}});
    if (max_hue_shift > 0) context.plan.add_color_op(ColorOp::hue, static_cast<float>(hue_shift));
    if (max_saturation_change > 0)
      context.plan.add_color_op(ColorOp::hsv_saturation, static_cast<float>(saturation_gain));
    if (max_value_change > 0) context.plan.add_color_op(ColorOp::hsv_value, static_cast<float>(value_gain));
  };
  return require_rgb({apply_transform}, "RandomHSV", "use ColorJitter with only brightness and contrast");
}

Transform make_random_channel_permutation(Options& options) {
  const auto apply_transform = [probability = parse_probability(options, 1)](TransformContext& context) {
    if (!context.generator.sample_bernoulli(probability)) return;
    context.record_parameters({{"order", add_random_channel_permutation(context)}});
  };
  return require_rgb({apply_transform}, "RandomChannelPermutation");
}

bool is_center_inside(const Box& box, Rect rect) {
  const double x = (box.left + box.right) / 2.0;
  const double y = (box.top + box.bottom) / 2.0;
  return rect.x < x && x < rect.get_right() && rect.y < y && y < rect.get_bottom();
}

// The center of `box` must be inside `rect`.
double compute_iou(const Box& box, Rect rect) {
  const double intersection_area =
      (std::min<double>(box.right, rect.get_right()) - std::max<double>(box.left, rect.x)) *
      (std::min<double>(box.bottom, rect.get_bottom()) - std::max<double>(box.top, rect.y));
  const double box_area = 1.0 * (box.right - box.left) * (box.bottom - box.top);
  return intersection_area / (box_area + 1.0 * rect.width * rect.height - intersection_area);
}

Transform make_random_iou_crop(Options& options) {
  const Interval scale{
      options.get<double>("min_scale", 0.3, "the minimum width and height of the crop, relative to the image",
                          {0, 1}),
      options.get<double>("max_scale", 1, "their maximum", {0, 1})};
  const double min_ratio =
      options.get<double>("min_aspect_ratio", 0.5, "the minimum of the crop's width / height", {0});
  const double max_ratio = options.get<double>("max_aspect_ratio", 2, "its maximum", {0});
  const auto min_ious =
      options
          .get_optional<std::vector<double>>("sampler_options",
                                             "the thresholds for the largest IoU of the crop and a box, of "
                                             "which one is drawn; 1 keeps the image",
                                             {0, 1})
          .value_or(std::vector{0.0, 0.1, 0.3, 0.5, 0.7, 0.9, 1.0});
  if (min_ious.empty()) options.reject_value("sampler_options", "specify at least one threshold");
  const int trial_count =
      options.get<int>("trials", 40, "the number of crops to try for each drawn threshold", {1, 1000});
  return {[=](TransformContext& context) {
    // Without a threshold of 1, an image may have no acceptable crop.
    constexpr int max_draw_count = 100;
    PhiloxGenerator& generator = context.generator;
    std::vector<Box>& boxes = context.plan.geometry.boxes;
    const Size size = context.plan.size;
    for (int draw = 0; draw < max_draw_count && !boxes.empty(); ++draw) {
      const double min_iou = min_ious[generator.sample_integer(std::ssize(min_ious))];
      if (min_iou >= 1) return;
      for (int trial = 0; trial < trial_count; ++trial) {
        const auto width = static_cast<int>(size.width * scale.sample_uniform(generator));
        const auto height = static_cast<int>(size.height * scale.sample_uniform(generator));
        if (width < min_ratio * height || width > max_ratio * height) continue;
        const Rect rect{static_cast<int>(generator.sample_uniform(0, size.width - width)),
                        static_cast<int>(generator.sample_uniform(0, size.height - height)), width, height};
        if (std::ranges::none_of(boxes, [&](const Box& box) {
              return is_center_inside(box, rect) && compute_iou(box, rect) >= min_iou;
            }))
          continue;
        context.record_rect(rect);
        std::erase_if(boxes, [&](const Box& box) { return !is_center_inside(box, rect); });
        return context.plan.add_crop(rect);
      }
    }
  }};
}

Transform make_sanitize_bounding_boxes(Options& options) {
  const double min_size =
      options.get<double>("min_size", 1, "the minimum width and height of a box, in pixels", {0});
  const double min_area = options.get<double>("min_area", 1, "the minimum area of a box, in pixels", {0});
  return {[=](TransformContext& context) {
    context.record_parameters();
    std::erase_if(context.plan.geometry.boxes, [&](const Box& box) {
      const auto [shorter_length, longer_length] = std::minmax({box.right - box.left, box.bottom - box.top});
      return shorter_length < min_size || shorter_length * longer_length < min_area;
    });
  }};
}

void keep_letterbox(const ConfigNode& transform, EvaluationBuilder& builder) {
  builder.add_letterbox(transform);
}

}  // namespace

void Letterbox::resize_to_fit(Plan& plan) const {
  double scale = std::min(1.0 * size.width / plan.size.width, 1.0 * size.height / plan.size.height);
  if (!allows_upscaling) scale = std::min(scale, 1.0);
  const auto scale_extent = [&](int extent) { return std::max(round_half_to_even(extent * scale), 1); };
  plan.add_resize({scale_extent(plan.size.width), scale_extent(plan.size.height)}, interpolation, antialias);
}

void Letterbox::resize_and_pad(TransformContext& context, const ChannelValues& fill) const {
  Plan& plan = context.plan;
  resize_to_fit(plan);
  const int left = is_centered ? (size.width - plan.size.width) / 2 : 0;
  const int top = is_centered ? (size.height - plan.size.height) / 2 : 0;
  context.record_rect({left, top, plan.size.width, plan.size.height});
  plan.add_padded_crop({-left, -top, size.width, size.height}, PaddingMode::constant,
                       fill.get_pixel_values(plan));
}

std::vector<TransformDefinition> get_detection_transforms() {
  return {
      {"Letterbox", "Resizes the image to fit inside a size, and pads it to that size.", make_letterbox,
       keep_letterbox},
      {"YoloAffine",
       "Applies a random affine transform with a fixed output size, and drops mostly clipped boxes.",
       make_yolo_affine, derive_center_crop},
      {"RandomIoUCrop",
       "Crops a random region that overlaps a box, and drops the boxes whose centers are outside it.",
       make_random_iou_crop, omit_transform},
      {"RandomHSV", "Shifts the hue, and scales HSV's saturation and value.", make_random_hsv,
       omit_transform},
      {"RandomChannelPermutation", "Randomly permutes the channels.", make_random_channel_permutation,
       omit_transform},
      {"SanitizeBoundingBoxes", "Drops small boxes.", make_sanitize_bounding_boxes, omit_transform},
  };
}

}  // namespace headrace
