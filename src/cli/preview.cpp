#include <libdeflate.h>

#include <algorithm>
#include <cmath>

#include "cli/commands.hpp"
#include "cli/overwrite.hpp"
#include "cli/python_worker.hpp"
#include "core/error.hpp"
#include "image/visualization/draw_annotations.hpp"
#include "train/config/channel_adaptation.hpp"
#include "train/config/recipe.hpp"
#include "train/config/recipe_loader.hpp"
#include "train/data_module.hpp"
#include "train/python_data.hpp"

namespace headrace {
namespace {

// Removes the Normalize transforms, so that the images have their natural colors and the same augmentations.
void remove_normalize_transforms(ConfigNode& node) {
  if (node.kind == ConfigNode::Kind::list) {
    std::erase_if(node.items, [](const ConfigNode& transform) {
      const ConfigNode* name = transform.find("name");
      return name != nullptr && name->text == "Normalize";
    });
  }
  for (ConfigNode& item : node.items) remove_normalize_transforms(item);
}

RgbImage extract_image(const Array& view, int64_t sample_index) {
  const Size size{static_cast<int>(view.shape[2]), static_cast<int>(view.shape[1])};
  const auto channel_count = static_cast<int>(view.shape[3]);
  return RgbImage(ImageView{view.get_data<uint8_t>() + sample_index * size.get_area() * channel_count,
                            size.width * channel_count, channel_count, Rect::from_size(size)});
}

Annotation extract_annotation(const Batch& batch, int64_t sample_index) {
  Annotation annotation;
  if (batch.targets.labels.shape.size() == 1)
    annotation.label = batch.targets.labels.get_data<int64_t>()[sample_index];
  if (batch.targets.labels.shape.size() == 2) {
    const std::span probabilities(
        batch.targets.labels.get_data<float>() + sample_index * batch.targets.labels.shape[1],
        batch.targets.labels.shape[1]);
    const auto max_probability = std::ranges::max_element(probabilities);
    annotation = {.label = max_probability - probabilities.begin(), .confidence = *max_probability};
  }
  if (batch.targets.masks) {
    const Size size{static_cast<int>(batch.targets.masks.shape[2]),
                    static_cast<int>(batch.targets.masks.shape[1])};
    const int64_t* labels = batch.targets.masks.get_data<int64_t>() + sample_index * size.get_area();
    annotation.mask = {{labels, labels + size.get_area()}, size};
  }
  if (!batch.targets.boxes.empty()) annotation.boxes = batch.targets.boxes[sample_index];
  if (!batch.targets.texts.empty()) annotation.text = batch.targets.texts[sample_index];
  return annotation;
}

// Adds one figure per view. Masks and boxes are drawn on the first view, and a mask is preceded by the
// unannotated image.
void add_figures(std::vector<CaptionedImage>& figures, const Batch& batch, int64_t sample_index,
                 std::span<const std::string> class_names) {
  const Annotation annotation = extract_annotation(batch, sample_index);
  for (const Array& view : batch.views) {
    figures.push_back({extract_image(view, sample_index), format_caption(annotation, class_names)});
    if (&view != &batch.views.front()) continue;
    if (batch.targets.masks) figures.push_back(figures.back());
    draw_annotation(figures.back().image, annotation, class_names);
  }
}

// Returns a column count that keeps each sample in one row, and gives the grid an aspect ratio of about 4:3.
int compute_column_count(std::span<const CaptionedImage> figures, int sample_count) {
  const int figures_per_sample = static_cast<int>(figures.size()) / sample_count;
  const Size size = figures.front().image.size;
  const auto samples_per_row =
      std::lround(std::sqrt(4.0 / 3 * sample_count * size.height / (figures_per_sample * size.width)));
  return figures_per_sample * std::clamp<int>(samples_per_row, 1, sample_count);
}

// The PNG signature and the IHDR chunk come first.
constexpr size_t png_header_bytes = 33;

// Returns the PNG text chunk that identifies a preview.
std::string make_preview_chunk() {
  using namespace std::string_literals;
  const auto encode_big_endian = [](uint32_t value) {
    std::string bytes;
    for (const int shift : {24, 16, 8, 0}) bytes += static_cast<char>(value >> shift);
    return bytes;
  };
  const std::string data = "Software\0headrace preview"s;
  const std::string body = "tEXt" + data;
  return encode_big_endian(data.size()) + body +
         encode_big_endian(libdeflate_crc32(0, body.data(), body.size()));
}

bool is_preview(std::string_view png) {
  return png.size() > png_header_bytes && png.substr(png_header_bytes).starts_with(make_preview_chunk());
}

}  // namespace

int run_preview_command(const PreviewArguments& arguments, const CommonArguments& common_arguments) {
  if (std::filesystem::path(arguments.output_path).extension() != ".png")
    fail_input("--out is {}; use a .png file", arguments.output_path);
  check_overwrite(arguments.output_path, "a preview", is_preview);
  ConfigNode recipe_node = load_recipe(arguments.recipe, common_arguments.overrides);
  prepare_for_code(recipe_node, common_arguments);
  const Recipe user_recipe(recipe_node);
  const bool is_training = arguments.split == "train";
  SourcePtr source = open_training_set(user_recipe.data);
  Console console(common_arguments.style);
  if (const std::string message =
          adapt_views_to_channels(recipe_node, user_recipe.data, source->get_channel_count());
      !message.empty())
    console.print_line(message);
  const Recipe recipe(recipe_node);
  if (!is_training)
    source = open_evaluation_set(recipe.data, arguments.split, collect_dataset_metadata(source));
  if (!source) fail_input("data.{0} is not set; add data.{0}=PATH", arguments.split);
  require_raw_images(source, arguments.split, "preview");
  console.print_warnings(source->get_warnings());

  LoaderOptions options = recipe.data.loader_options;
  options.sampler = {.batch_size = recipe.global_batch_size,
                     .shuffle = is_training,
                     .seed = static_cast<uint64_t>(recipe.seed)};
  if (is_training && recipe.data.balances_classes)
    options.sampler.weights = compute_balanced_weights(*source);
  options.dtype = DType::uint8;
  options.layout = Layout::nhwc;
  options.ignore_index = wide_ignore_label;
  options.cache_bytes = 0;
  options.prefetch_depth = 1;
  ConfigNode views = is_training ? recipe.data.views : recipe.data.val_views;
  remove_normalize_transforms(views);
  Loader loader(source, make_views(views, is_training ? "data.views" : "data.val_views"), options);

  std::vector<CaptionedImage> figures;
  int sample_count = 0;
  for (Cursor cursor{arguments.epoch - 1};
       sample_count < arguments.sample_count && cursor.epoch < arguments.epoch;) {
    const Batch batch = loader.get_batch(cursor);
    cursor = batch.slice.next;
    for (int64_t sample_index = 0; sample_index < batch.slice.size && sample_count < arguments.sample_count;
         ++sample_index, ++sample_count)
      add_figures(figures, batch, sample_index, source->get_class_names());
  }
  std::string png = encode_png(make_image_grid(figures, compute_column_count(figures, sample_count)));
  write_file(arguments.output_path, png.insert(png_header_bytes, make_preview_chunk()));
  return 0;
}

}  // namespace headrace
