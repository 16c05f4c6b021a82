#include "train/report/representation_report.hpp"

#include "core/error.hpp"
#include "data/sample_visualization.hpp"
#include "distributed/torch_pch.hpp"
#include "image/visualization/draw_annotations.hpp"
#include "serialization/state_dict.hpp"
#include "tasks/evaluation.hpp"
#include "train/engine/inference.hpp"
#include "train/engine/normalization.hpp"
#include "train/python_subprocess.hpp"
#include "train/report/html_page.hpp"
#include "train/report/sample_predictions.hpp"
#include "train/report/svg_chart.hpp"
#include "train/session.hpp"

namespace headrace {
namespace {

constexpr int64_t max_sample_count = 1000;
constexpr int64_t min_umap_sample_count = 50;
constexpr int64_t example_count = 6;
constexpr int64_t neighbor_count = 7;
constexpr int max_thumbnail_size = 160;

/// Returns the L2-normalized embeddings, as float32 [samples, features].
at::Tensor compute_embeddings(Session& session, const SourcePtr& source) {
  std::vector<at::Tensor> rows(source->size());
  predict_batches(session.model(), *session.make_prediction_loader(source),
                  [&](const PredictionBatch& batch) {
                    for (size_t row = 0; row < batch.indices.size(); ++row) {
                      const std::span<const float> embedding = batch.get_embedding(row);
                      rows[batch.indices[row]] = at::tensor(at::ArrayRef(embedding.data(), embedding.size()));
                    }
                    session.rank().report_progress();
                  });
  return l2_normalize(at::stack(rows));
}

/// Returns the method's name, and the positions [samples, 2].
std::pair<std::string, at::Tensor> project_embeddings(const at::Tensor& embeddings) {
  std::string name = "PCA";
  try {
    const std::string request = fmt::format(
        "{}\n{}", embeddings.size(0),
        std::string_view(static_cast<const char*>(embeddings.const_data_ptr()), embeddings.nbytes()));
    const std::string response =
        embeddings.size(0) >= min_umap_sample_count ? run_python_module("_umap", request, "UMAP") : "";
    if (!response.empty())
      return {"UMAP", copy_to_tensor(as_bytes(response), at::kFloat).view({embeddings.size(0), 2})};
  } catch (const std::runtime_error& error) {
    name = fmt::format("PCA ({})", error.what());
  }
  const auto [left_vectors, singular_values, right_vectors] =
      at::linalg_svd(embeddings - embeddings.mean(0), /*full_matrices=*/false);
  return {name, at::constant_pad_nd(left_vectors * singular_values, {0, 1}).narrow(1, 0, 2)};
}

class EmbeddingRenderer {
 public:
  EmbeddingRenderer(const Source& source, std::span<const std::string> class_names)
      : source_(source),
        class_names_(source.get_target_fields().has_label ? class_names : class_names.first(0)) {}

  std::string render_map(const at::Tensor& embeddings) const {
    const auto [method_name, positions] = project_embeddings(embeddings);
    const auto coordinates = positions.accessor<float, 2>();
    std::vector<ScatterPoint> points;
    points.reserve(source_.size());
    for (int64_t index = 0; index < source_.size(); ++index)
      points.push_back({{coordinates[index][0], coordinates[index][1]},
                        get_label(index),
                        get_caption(index) + source_.get_sample_name(index)});
    return render_scatter_plot(fmt::format("{} of {} images", method_name, points.size()), points,
                               class_names_);
  }

  std::string render_neighbors(const at::Tensor& embeddings) const {
    std::string strips = render_note(
        "Each row has an image, and its nearest neighbors among the map's images, with their cosine "
        "similarities.");
    for (const int64_t query_index : sample_indices(source_.size(), example_count)) {
      const at::Tensor similarities = at::mv(embeddings, embeddings[query_index]);
      similarities[query_index] = 2;
      const at::Tensor indices = std::get<1>(similarities.topk(std::min(1 + neighbor_count, source_.size())));
      strips += R"(<div class="strip">)";
      for (const int64_t index : std::span(indices.const_data_ptr<int64_t>(), indices.numel())) {
        Annotation annotation;
        strips +=
            fmt::format(R"(<div title="{}">{}{}{}</div>)", escape_html(source_.get_sample_name(index)),
                        render_jpeg(encode_jpeg(make_thumbnail(load_sample_image(source_, index), annotation,
                                                               max_thumbnail_size))),
                        escape_html(get_caption(index)),
                        index == query_index ? "" : fmt::format("{:.2f}", similarities[index].item<float>()));
      }
      strips += "</div>";
    }
    return strips;
  }

 private:
  std::optional<int64_t> get_label(int64_t index) const {
    return class_names_.empty() ? std::nullopt : std::optional(source_.get_label(index));
  }

  /// Returns the class name and a space, or an empty string.
  std::string get_caption(int64_t index) const {
    const std::optional<int64_t> label = get_label(index);
    return label ? get_label_name(*label, class_names_) + " " : "";
  }

  const Source& source_;
  std::span<const std::string> class_names_;
};

/// `image` is [C, H, W], from 0 to 1.
RgbImage convert_to_rgb(const at::Tensor& image) {
  const at::Tensor pixels = image.permute({1, 2, 0}).to(at::kFloat).contiguous();
  return RgbImage({.data = static_cast<const uint8_t*>(pixels.const_data_ptr()),
                   .stride = static_cast<ptrdiff_t>(pixels[0].nbytes()),
                   .channel_count = static_cast<int>(image.size(0)),
                   .region = {0, 0, static_cast<int>(image.size(2)), static_cast<int>(image.size(1))},
                   .sample_type = SampleType::float32},
                  {0, 1});
}

std::string render_reconstructions(Session& session, const SourcePtr& source) {
  ModelReplica& model = session.model();
  const Normalization normalization(model.run_info().normalization,
                                    model.run_info().dataset_info.channel_count);
  std::string figures;
  const SourcePtr examples = make_subset(source, sample_indices(source->size(), example_count));
  visit_batches(model, *session.make_prediction_loader(examples), [&](Task& task, const Inputs& inputs) {
    const at::Tensor panels = task.reconstruct_images(inputs);
    if (!panels.defined()) return;
    for (const at::Tensor& image : (panels.cpu() * normalization.deviation + normalization.mean).unbind())
      figures += render_jpeg(encode_jpeg(convert_to_rgb(image)));
  });
  if (figures.empty()) return "";
  return render_note(
             "The visible patches, the reconstruction and the original. With normalize_patches, each "
             "predicted patch has the mean and the contrast of the original.") +
         fmt::format(R"(<div class="reconstructions">{}</div>)", render_columns(figures));
}

}  // namespace

std::string render_representations(Session& session) {
  const SourcePtr& dataset = session.data().val ? session.data().val : session.data().train;
  if (dataset->get_collated_dataset() != nullptr) return "";
  const SourcePtr source = make_subset(dataset, sample_indices(dataset->size(), max_sample_count));
  try {
    const at::Tensor embeddings = compute_embeddings(session, source);
    if (!embeddings.isfinite().all().item<bool>()) return "";
    const EmbeddingRenderer renderer(*source, session.data().metadata.class_names);
    return render_section("Embeddings", renderer.render_map(embeddings)) +
           render_section("Nearest neighbors", renderer.render_neighbors(embeddings)) +
           render_section("Reconstructions", render_reconstructions(session, source));
  } catch (const InputError& error) {
    // A corrupt image that training skips must not fail a finished run.
    return render_section("Embeddings", render_note(escape_html(error.what())));
  }
}

}  // namespace headrace
