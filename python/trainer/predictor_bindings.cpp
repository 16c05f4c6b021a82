#include "predictor_bindings.hpp"

#include <nanobind/ndarray.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "core/error.hpp"
#include "python_call.hpp"
#include "train/checkpoint/stored_code.hpp"
#include "train/predictor.hpp"
#include "train/python_data.hpp"

namespace headrace::python {
namespace {

using Pixels = nb::ndarray<nb::ro, nb::ndim<3>, nb::c_contig, nb::device::cpu>;

/// Decodes a name, which need not be UTF-8, as Python decodes a file name.
nb::object decode_name(const std::string& name) {
  return nb::steal(PyUnicode_DecodeFSDefaultAndSize(name.data(), std::ssize(name)));
}

/// `image` is the bytes of a file, or a contiguous array [height, width, channels]. It must outlive the
/// result.
StoredImage borrow_image(nb::handle image) {
  if (nb::isinstance<nb::bytes>(image)) {
    const auto bytes = nb::borrow<nb::bytes>(image);
    return {.file = as_bytes(std::string_view(bytes.c_str(), bytes.size()))};
  }
  const auto pixels = nb::cast<Pixels>(image, /*convert=*/false);
  const SampleType type = pixels.itemsize() == 1   ? SampleType::uint8
                          : pixels.itemsize() == 2 ? SampleType::uint16
                                                   : SampleType::float32;
  const Size size{static_cast<int>(pixels.shape(1)), static_cast<int>(pixels.shape(0))};
  if (pixels.size() == 0 || pixels.size() / pixels.shape(2) > max_image_pixel_count ||
      pixels.shape(2) > max_channel_count) {
    fail_input("an image has the shape [{}, {}, {}]; use 1 to {} pixels, with 1 to {} channels",
               pixels.shape(0), pixels.shape(1), pixels.shape(2), max_image_pixel_count, max_channel_count);
  }
  return {.pixels = {static_cast<const uint8_t*>(pixels.data()),
                     static_cast<ptrdiff_t>(pixels.nbytes() / pixels.shape(0)),
                     static_cast<int>(pixels.shape(2)), Rect::from_size(size), type}};
}

template <class Value>
nb::object copy_to_array(std::span<const Value> values, std::initializer_list<size_t> shape) {
  // A null pointer would mean that the array is absent.
  static const Value placeholder{};
  using Array = nb::ndarray<nb::numpy, Value>;
  return Array(const_cast<Value*>(values.empty() ? &placeholder : values.data()), shape, nb::handle())
      .cast(nb::rv_policy::copy);
}

void add_labels(nb::dict& result, const std::vector<int64_t>& labels, const Predictor& predictor) {
  nb::list names;
  for (const int64_t label : labels) names.append(decode_name(predictor.get_class_names().at(label)));
  result["labels"] = copy_to_array<int64_t>(labels, {labels.size()});
  result["class_names"] = names;
}

void add_boxes(nb::dict& result, const std::vector<Box>& boxes, double min_score,
               const Predictor& predictor) {
  std::vector<float> corners;
  std::vector<float> scores;
  std::vector<int64_t> labels;
  for (const Box& box : boxes) {
    if (box.score < min_score) continue;
    corners.insert(corners.end(), {box.left, box.top, box.right, box.bottom});
    scores.push_back(box.score);
    labels.push_back(box.label);
  }
  result["boxes"] = copy_to_array<float>(corners, {scores.size(), 4});
  result["scores"] = copy_to_array<float>(scores, {scores.size()});
  add_labels(result, labels, predictor);
}

nb::dict make_result(const Predictor& predictor, const PredictionBatch& batch, size_t row, double min_score) {
  const Annotation no_annotation;
  const Annotation& annotation = batch.annotations.empty() ? no_annotation : batch.annotations[row];
  const PredictionType type = predictor.get_prediction_type();
  nb::dict result;
  if (annotation.label) {
    result["label"] = *annotation.label;
    result["class_name"] = decode_name(predictor.get_class_names().at(*annotation.label));
  }
  const std::span<const float> values = batch.get_values(row);
  if (type == PredictionType::multiple_labels)
    add_labels(result, predictor.thresholds().select_labels(values), predictor);
  if (!values.empty())
    result[type == PredictionType::values ? "values" : "probabilities"] =
        copy_to_array(values, {values.size()});
  if (const std::span<const float> embedding = batch.get_embedding(row); !embedding.empty())
    result["embedding"] = copy_to_array(embedding, {embedding.size()});
  if (type == PredictionType::masks) {
    const Size size = annotation.mask.size;
    result["mask"] = copy_to_array<uint16_t>(
        annotation.mask.labels, {static_cast<size_t>(size.height), static_cast<size_t>(size.width)});
  }
  if (type == PredictionType::boxes) add_boxes(result, annotation.boxes, min_score, predictor);
  if (annotation.text) {
    result["text"] = *annotation.text;
    result["confidence"] = *annotation.confidence;
  }
  return result;
}

nb::list predict_images(Predictor& predictor, const nb::list& images, double min_score, int64_t first_index) {
  std::vector<StoredImage> stored_images;
  nb::list results;
  for (const nb::handle image : images) {
    stored_images.push_back(borrow_image(image));
    results.append(nb::none());
  }
  {
    const nb::gil_scoped_release gil_release;
    predictor.predict_images(std::move(stored_images), first_index, [&](const PredictionBatch& batch) {
      call_with_gil([&] {
        for (size_t row = 0; row < batch.indices.size(); ++row)
          results[batch.indices[row]] = make_result(predictor, batch, row, min_score);
      });
    });
  }
  return results;
}

void load_predictor(Predictor* predictor, const std::filesystem::path& run_directory,
                    const std::filesystem::path& selector, const std::vector<std::string>& overrides,
                    bool trust_code) {
  const nb::gil_scoped_release gil_release;
  const MappedCheckpoint checkpoint = open_checkpoint(run_directory, selector);
  const ConfigNode recipe = make_inference_recipe(checkpoint.contents, run_directory, overrides);
  if (!trust_code) require_trusted_code(recipe, {}, /*is_main_rank=*/true);
  load_transform_code(recipe);
  new (predictor) Predictor(checkpoint.contents, recipe);
}

}  // namespace

void bind_predictor(nb::module_& module) {
  nb::register_exception_translator([](const std::exception_ptr& exception, void* /*payload*/) {
    try {
      std::rethrow_exception(exception);
    } catch (const InputError& error) {
      PyErr_SetObject(import_attribute("_native", "InputError").ptr(), decode_name(error.what()).ptr());
    }
  });
  nb::class_<Predictor>(module, "Predictor")
      .def("__init__", load_predictor)
      .def("predict_images", predict_images)
      .def("get_channel_count", &Predictor::get_channel_count)
      .def("get_score_threshold",
           [](const Predictor& predictor) { return predictor.thresholds().min_box_score; })
      .def("get_class_names", [](const Predictor& predictor) {
        nb::list names;
        for (const std::string& name : predictor.get_class_names()) names.append(decode_name(name));
        return names;
      });
}

}  // namespace headrace::python
