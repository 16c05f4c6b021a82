// Implements the crop, resize, pad, flip and erase transforms.

#include <cmath>

#include "core/error.hpp"
#include "data/transforms/arguments.hpp"

namespace headrace {
namespace {

PaddingMode parse_padding_mode(Options& options) {
  const std::vector<std::string> names{"constant", "edge", "reflect", "symmetric"};
  return static_cast<PaddingMode>(
      std::ranges::find(
          names, options.get_choice("padding_mode", "constant", names, "how padded pixels are filled")) -
      names.begin());
}

constexpr std::string_view padding_help =
    "the padding in pixels: one value, [horizontal, vertical] or [left, top, right, bottom]";

struct Padding {
  Padding(const Options& options, std::vector<int> values) : amounts(std::move(values)) {
    if (amounts.empty() || amounts.size() == 3 || amounts.size() > 4)
      options.reject_value("padding", "use 1, 2 or 4 values");
  }

  Rect get_padded_rect(Size size) const {
    const auto get_amount = [&](size_t i) { return amounts[i % amounts.size()]; };
    return {-get_amount(0), -get_amount(1), size.width + get_amount(0) + get_amount(2),
            size.height + get_amount(1) + get_amount(3)};
  }

  std::vector<int> amounts;
};

Rect sample_rect(PhiloxGenerator& generator, Size size, Size bounds) {
  const auto top = static_cast<int>(generator.sample_integer(bounds.height - size.height + 1));
  return {static_cast<int>(generator.sample_integer(bounds.width - size.width + 1)), top, size.width,
          size.height};
}

// Samples two dimensions whose product is a random fraction of the image's area. `ratio` bounds the first
// divided by the second.
std::pair<int, int> sample_dimensions(PhiloxGenerator& generator, Size image_size, Interval scale,
                                      Interval ratio) {
  const double area = static_cast<double>(image_size.get_area()) * scale.sample_uniform(generator);
  const double aspect_ratio = ratio.sample_log_uniform(generator);
  return {round_half_to_even(std::sqrt(area * aspect_ratio)),
          round_half_to_even(std::sqrt(area / aspect_ratio))};
}

constexpr int max_attempt_count = 10;

Rect sample_crop_rect(PhiloxGenerator& generator, Size image_size, Interval scale, Interval ratio) {
  for (int attempt = 0; attempt < max_attempt_count; ++attempt) {
    const auto [width, height] = sample_dimensions(generator, image_size, scale, ratio);
    if (width > 0 && height > 0 && width <= image_size.width && height <= image_size.height)
      return sample_rect(generator, {width, height}, image_size);
  }
  const int width = std::clamp(round_half_to_even(image_size.height * ratio.high), 1, image_size.width);
  const int height = std::clamp(round_half_to_even(image_size.width / ratio.low), 1, image_size.height);
  return {(image_size.width - width) / 2, (image_size.height - height) / 2, width, height};
}

Transform make_random_resized_crop(Options& options) {
  const Size size = parse_size(options);
  const Interval scale =
      parse_interval(options, "scale", {0.08, 1}, "the crop's area, as a fraction of the image's", {0});
  const Interval ratio = parse_interval(options, "ratio", {3.0 / 4, 4.0 / 3},
                                        "the crop's aspect ratio (width / height)", {1e-6});
  const Interpolation interpolation = parse_interpolation(options);
  const bool antialias = parse_antialias(options);
  return {[=](TransformContext& context) {
    const Rect rect = sample_crop_rect(context.generator, context.plan.size, scale, ratio);
    context.record_rect(rect);
    context.plan.add_crop(rect);
    context.plan.add_resize(size, interpolation, antialias);
  }};
}

Transform make_resize(Options& options) {
  const auto size =
      options
          .get_optional<std::vector<int>>("size", "the shorter side, or [height, width]", {1, max_dimension})
          .value_or(std::vector<int>());
  const Interpolation interpolation = parse_interpolation(options);
  const auto max_size =
      options.get_optional<int>("max_size", "the maximum length of the longer side", {1, max_dimension});
  const bool antialias = parse_antialias(options);
  if (size.size() > 2 || (size.empty() && !max_size && !options.is_collecting_schema()))
    options.reject_value("size", "use the shorter side or [height, width]");
  if (max_size && !size.empty() && (size.size() == 2 || *max_size <= size[0]))
    options.reject_value("max_size", "it requires size to be a single value less than max_size");
  const auto shorter_length = size.empty() ? std::nullopt : std::optional(size[0]);
  return {[=](TransformContext& context) {
    const Size output_size = size.size() == 2
                                 ? Size{size[1], size[0]}
                                 : compute_resized_size(context.plan.size, shorter_length, max_size);
    context.record_parameters({{"height", 1.0 * output_size.height}, {"width", 1.0 * output_size.width}});
    context.plan.add_resize(output_size, interpolation, antialias);
  }};
}

Transform make_resize_height(Options& options) {
  const int height =
      options.get_required<int>("height", "the output height of every text line", {1, max_dimension});
  const auto max_width = options.get_optional<int>("max_width", "wider text lines are resized to this width",
                                                   {1, max_dimension});
  const Interpolation interpolation = parse_interpolation(options);
  const bool antialias = parse_antialias(options);
  return {
      [=](TransformContext& context) {
        const double width = 1.0 * context.plan.size.width * height / context.plan.size.height;
        const Size output_size{
            round_half_to_even(std::clamp<double>(width, 1, max_width.value_or(max_image_pixel_count))),
            height};
        context.record_parameters({{"height", 1.0 * output_size.height}, {"width", 1.0 * output_size.width}});
        context.plan.add_resize(output_size, interpolation, antialias);
      },
      {.requires_text_lines = true}};
}

Rect compute_center_rect(Size size, Size image_size) {
  const auto compute_offset = [](int margin) {
    return margin < 0 ? margin / 2 : round_half_to_even(margin / 2.0);
  };
  return {compute_offset(image_size.width - size.width), compute_offset(image_size.height - size.height),
          size.width, size.height};
}

Transform make_center_crop(Options& options) {
  return {[size = parse_size(options)](TransformContext& context) {
    const Rect rect = compute_center_rect(size, context.plan.size);
    context.record_rect(rect);
    context.plan.add_padded_crop(rect, PaddingMode::constant, {});
  }};
}

Transform make_five_crop(Options& options) {
  const Size size = parse_size(options);
  const auto index = options.get_optional<int>("index",
                                               "selects the top left, top right, bottom left, bottom right "
                                               "or center crop; without it, `Loader` yields five views",
                                               {0, 4});
  const auto apply_transform = [=](TransformContext& context) {
    const Size image_size = context.plan.size;
    if (!index)
      fail_input(
          "FiveCrop has no index, and cannot yield five views here; list one view for each index from 0 to "
          "4");
    if (size.width > image_size.width || size.height > image_size.height)
      fail_input("FiveCrop requires {}x{} pixels, but the image has {}x{}; resize first", size.width,
                 size.height, image_size.width, image_size.height);
    const Rect rect = *index == 4
                          ? compute_center_rect(size, image_size)
                          : Rect{*index % 2 * (image_size.width - size.width),
                                 *index / 2 * (image_size.height - size.height), size.width, size.height};
    context.record_rect(rect);
    context.plan.add_crop(rect);
  };
  return {apply_transform, {.shared_view_offset = index.value_or(0)}};
}

Transform make_random_crop(Options& options) {
  const Size size = parse_size(options);
  const Padding padding(options,
                        options.get<std::vector<int>>("padding", {0}, padding_help, {0, max_dimension}));
  const bool pad_if_needed =
      options.get<bool>("pad_if_needed", false, "pads an image that is smaller than the crop");
  const ChannelValues fill = parse_fill(options);
  const PaddingMode padding_mode = parse_padding_mode(options);
  return {[=](TransformContext& context) {
    Rect padded_rect = padding.get_padded_rect(context.plan.size);
    const int deficit_x = std::max(size.width - padded_rect.width, 0);
    const int deficit_y = std::max(size.height - padded_rect.height, 0);
    if (!pad_if_needed && deficit_x + deficit_y > 0) {
      fail_input(
          "RandomCrop requires {}x{} pixels, but the image has {}x{}; resize first, or set pad_if_needed",
          size.width, size.height, padded_rect.width, padded_rect.height);
    }
    padded_rect = {padded_rect.x - deficit_x, padded_rect.y - deficit_y, padded_rect.width + 2 * deficit_x,
                   padded_rect.height + 2 * deficit_y};
    const Rect rect = sample_rect(context.generator, size, padded_rect.size());
    context.record_rect(rect);
    context.plan.add_padded_crop({padded_rect.x + rect.x, padded_rect.y + rect.y, size.width, size.height},
                                 padding_mode, fill.get_pixel_values(context.plan));
  }};
}

Transform make_pad(Options& options) {
  const Padding padding(options, options.get_required<std::vector<int>>("padding", padding_help,
                                                                        {-max_dimension, max_dimension}));
  const ChannelValues fill = parse_fill(options);
  const PaddingMode padding_mode = parse_padding_mode(options);
  return {[=](TransformContext& context) {
    context.record_parameters();
    context.plan.add_padded_crop(padding.get_padded_rect(context.plan.size), padding_mode,
                                 fill.get_pixel_values(context.plan));
  }};
}

template <bool IsHorizontal>
Transform make_random_flip(Options& options) {
  return make_probabilistic_transform(parse_probability(options),
                                      [](TransformContext& context) { context.plan.add_flip(IsHorizontal); });
}

// Returns nullopt if the `value` option is "random".
std::optional<ChannelValues> parse_erase_value(Options& options) {
  const ConfigNode value =
      options.get_raw("value", "the fill color (0 by default), or random for Gaussian noise");
  if (value.text == "random") return {};
  return ChannelValues(options, "value", options.get<std::vector<double>>("value", {0}, "", {-255, 255}));
}

Transform make_random_erasing(Options& options) {
  const double probability = parse_probability(options);
  const Interval scale =
      parse_interval(options, "scale", {0.02, 0.33}, "the erased fraction of the image's area", {0, 1});
  const Interval ratio =
      parse_interval(options, "ratio", {0.3, 3.3}, "the erased area's aspect ratio (height / width)", {1e-6});
  const auto value = parse_erase_value(options);
  options.get<bool>("inplace", false, "has no effect");
  return {[=](TransformContext& context) {
    if (!context.generator.sample_bernoulli(probability)) return;
    const Size image_size = context.plan.size;
    for (int attempt = 0; attempt < max_attempt_count; ++attempt) {
      const auto [height, width] = sample_dimensions(context.generator, image_size, scale, ratio);
      if (height >= image_size.height || width >= image_size.width) continue;
      const Rect rect = sample_rect(context.generator, {width, height}, image_size);
      context.record_rect(rect);
      const Noise noise{
          .area = rect, .seed = context.generator.generate_bits(), .image_weight = 0, .std = 255};
      context.plan.stages.push_back(value ? Stage(Erase{rect, value->get_pixel_values(context.plan)})
                                          : noise);
      return;
    }
  }};
}

void derive_resize_and_crop(const ConfigNode& transform, EvaluationBuilder& builder) {
  const std::vector<int> dimensions = parse_dimensions(transform, "size");
  const auto [shorter_length, longer_length] = std::ranges::minmax(dimensions);
  if (builder.framing.mode == EvaluationFraming::Mode::full_image)
    return builder.add_resize(make_mean_resize(shorter_length, longer_length, transform));

  const double ratio = builder.framing.crop_ratio.value_or(longer_length < 128 ? 1 : 7.0 / 8);
  // Rounds down, as timm does. The epsilon keeps an exact quotient from rounding to the integer below.
  const auto make_resize_dimension = [&](int crop_dimension) {
    return ConfigNode::make_scalar(std::to_string(static_cast<int64_t>(crop_dimension / ratio + 1e-6)));
  };
  const ConfigNode size = builder.framing.ignores_aspect_ratio
                              ? ConfigNode{.kind = ConfigNode::Kind::list,
                                           .items = {make_resize_dimension(dimensions.front()),
                                                     make_resize_dimension(dimensions.back())}}
                              : make_resize_dimension(longer_length);
  builder.add_resize(make_sized_transform("Resize", size, transform));
  derive_center_crop(transform, builder);
}

void keep_resize(const ConfigNode& transform, EvaluationBuilder& builder) { builder.add_resize(transform); }

void derive_resize(const ConfigNode& transform, EvaluationBuilder& builder) {
  const ConfigNode* size = transform.find("size");
  if (builder.framing.mode != EvaluationFraming::Mode::letterbox || size == nullptr)
    return builder.add_resize(transform);
  builder.add_letterbox(size->items.size() == 2 ? transform
                                                : make_sized_transform("Letterbox", *size, transform));
}

// The other modes map predictions back to the original image, which a flip would prevent.
void derive_flip(const ConfigNode& transform, EvaluationBuilder& builder) {
  if (builder.framing.mode == EvaluationFraming::Mode::center_crop)
    keep_if_always_applied(transform, builder);
}

}  // namespace

std::vector<TransformDefinition> get_geometric_transforms() {
  return {
      {"RandomResizedCrop", "Crops a region of random area and aspect ratio, and resizes it.",
       make_random_resized_crop, derive_resize_and_crop},
      {"Resize", "Resizes the shorter side, or both sides.", make_resize, derive_resize},
      {"ResizeHeight",
       "Resizes a text line to a fixed height, preserving its aspect ratio. Batches are padded.",
       make_resize_height, keep_resize},
      {"CenterCrop", "Crops the center, and pads a smaller image with zeros.", make_center_crop,
       derive_center_crop},
      {"FiveCrop", "Crops the four corners and the center.", make_five_crop, derive_center_crop},
      {"RandomCrop", "Crops at a random position, after any padding.", make_random_crop, derive_center_crop},
      {"Pad", "Pads the image on all sides.", make_pad, keep_resize},
      {"RandomHorizontalFlip", "Flips the image horizontally.", make_random_flip<true>, derive_flip},
      {"RandomVerticalFlip", "Flips the image vertically.", make_random_flip<false>, derive_flip},
      {"RandomErasing", "Erases a random rectangle.", make_random_erasing, omit_transform},
  };
}

}  // namespace headrace
