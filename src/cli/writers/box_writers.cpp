#include "cli/writers/output_files.hpp"
#include "core/error.hpp"
#include "core/text/strings.hpp"
#include "data/sample_visualization.hpp"
#include "data/sources/common/directory_scan.hpp"
#include "image/codecs/decoder.hpp"
#include "image/visualization/draw_annotations.hpp"
#include "train/logging/metrics_json.hpp"

namespace headrace {
namespace {

namespace fs = std::filesystem;

std::vector<Box> filter_by_score(double min_score, std::vector<Box> boxes) {
  std::erase_if(boxes, [&](const Box& box) { return box.score < min_score; });
  return boxes;
}

std::string describe_boxes(int64_t box_count, double min_score) {
  return fmt::format("{} box{} with a score of at least {:.3g}", box_count, box_count == 1 ? "" : "es",
                     min_score);
}

/// Returns the double that prints with the same digits as `value`: 0.9f gives 0.9, not 0.8999999761581421.
double widen_to_shortest_decimal(float value) { return std::stod(fmt::format("{}", value)); }

/// Writes boxes in the COCO results format, with the image's file name and the class name added.
class CocoWriter : public PredictionWriter {
 public:
  explicit CocoWriter(const PredictionRequest& request)
      : dataset_metadata_(request.dataset_metadata),
        min_score_(request.arguments.min_score.value_or(0)),
        output_(request.arguments.output_path, request, is_previous_output) {
    output_.write("[");
  }

  void write(const PredictionBatch& batch, const Source& source, int64_t index_offset) override {
    const std::vector<int64_t> ids = get_category_ids(source);
    std::string text;
    for (size_t row = 0; row < batch.indices.size(); ++row) {
      const int64_t index = batch.indices[row];
      const std::string name = source.get_output_name(index);
      const auto image_id = std::visit([](const auto& id) { return nlohmann::ordered_json(id); },
                                       source.get_image_id(index).value_or(index_offset + index));
      for (const Box& box : filter_by_score(min_score_, batch.annotations[row].boxes)) {
        ++box_count_;
        // The coordinates are doubles, so that a reader gets exactly the values that `eval` uses.
        nlohmann::ordered_json bbox;
        for (const double value :
             {double{box.left}, double{box.top}, double{box.right} - box.left, double{box.bottom} - box.top})
          bbox.push_back(make_json_number(value));
        text += fmt::format("{}\n{}", std::exchange(separator_, ","),
                            dump_json({{"file_name", name},
                                       {"image_id", image_id},
                                       {"category", dataset_metadata_.class_names.at(box.label)},
                                       {"category_id", ids.empty() ? box.label : ids.at(box.label)},
                                       {"bbox", bbox},
                                       {"score", make_json_number(widen_to_shortest_decimal(box.score))}}));
      }
    }
    output_.write(text);
  }

  std::string finish() override {
    output_.write("\n]\n");
    output_.finish();
    return describe_boxes(box_count_, min_score_) + " in the COCO format";
  }

 private:
  /// Distinguishes an earlier output from a dataset's JSON annotations, which need not be among the inputs.
  static bool is_previous_output(std::string_view text) {
    const std::string_view first_box = text.substr(0, text.find('\n', 2));
    return text == "[\n]\n" || (first_box.starts_with("[\n{\"file_name\":") &&
                                first_box.find("\"score\":") != std::string_view::npos);
  }

  /// Returns the category ID of each label: from `source` if it has all the classes, otherwise from the
  /// training set. The result may be empty.
  std::vector<int64_t> get_category_ids(const Source& source) const {
    std::vector<int64_t> source_ids = source.get_class_ids();
    const std::vector<std::string>& source_class_names = source.get_class_names();
    if (source_ids.empty()) return dataset_metadata_.class_ids;
    if (source_class_names == dataset_metadata_.class_names) return source_ids;
    std::vector<int64_t> ids;
    for (const std::string& name : dataset_metadata_.class_names) {
      const auto it = std::ranges::find(source_class_names, name);
      if (it == source_class_names.end()) return dataset_metadata_.class_ids;
      ids.push_back(source_ids.at(it - source_class_names.begin()));
    }
    return ids;
  }

  const DatasetMetadata& dataset_metadata_;
  double min_score_;
  TextOutput output_;
  std::string_view separator_;
  int64_t box_count_ = 0;
};

/// Writes one YOLO label file per image.
class YoloWriter : public PredictionWriter {
 public:
  explicit YoloWriter(const PredictionRequest& request)
      : arguments_(request.arguments),
        class_names_(request.dataset_metadata.class_names),
        min_score_(arguments_.min_score.value_or(request.thresholds->min_box_score)),
        output_directory_(arguments_.output_path, request) {}

  void write(const PredictionBatch& batch, const Source& source, int64_t index_offset) override {
    for (size_t row = 0; row < batch.indices.size(); ++row) {
      const int64_t index = batch.indices[row];
      const Annotation filtered_annotation{.boxes =
                                               filter_by_score(min_score_, batch.annotations[row].boxes)};
      box_count_ += std::ssize(filtered_annotation.boxes);
      const Size size = decoder_.open(source.read_sample(index, buffer_).image);
      std::string lines;
      for (const Box& box : filtered_annotation.boxes) {
        lines +=
            fmt::format("{} {:.6f} {:.6f} {:.6f} {:.6f}\n", box.label,
                        (box.left + box.right) / 2 / size.width, (box.top + box.bottom) / 2 / size.height,
                        (box.right - box.left) / size.width, (box.bottom - box.top) / size.height);
      }
      output_directory_.write("labels", index_offset + index, ".txt", lines);
      if (!arguments_.draw) continue;
      RgbImage image = load_sample_image(source, index);
      draw_annotation(image, filtered_annotation, class_names_);
      output_directory_.write("drawn", index_offset + index, ".jpg", encode_jpeg(image));
    }
  }

  std::string finish() override {
    std::string lines;
    for (const std::string& name : class_names_) lines += name + '\n';
    write_file(fs::path(arguments_.output_path) / "classes.txt", lines);
    output_directory_.finish();
    return describe_boxes(box_count_, min_score_) +
           (arguments_.draw ? " in labels/, and drawn/" : " in labels/");
  }

 private:
  const PredictArguments& arguments_;
  const std::vector<std::string>& class_names_;
  double min_score_;
  int64_t box_count_ = 0;
  OutputDirectory output_directory_;
  Buffer buffer_;
  Decoder decoder_;
};

}  // namespace

std::unique_ptr<PredictionWriter> make_box_writer(const PredictionRequest& request) {
  const std::string& output_path = request.arguments.output_path;
  if (has_extension(output_path, "csv") || has_extension(output_path, "npy") ||
      has_extension(output_path, "txt") || has_image_extension(output_path))
    fail_input("--out is {}; use a .json file for the COCO format, or a directory for the YOLO format",
               output_path);
  if (!output_path.empty() && !has_extension(output_path, "json"))
    return std::make_unique<YoloWriter>(request);
  if (request.arguments.draw) fail_input("--draw writes an image for each input; set --out to a directory");
  return std::make_unique<CocoWriter>(request);
}

}  // namespace headrace
