#include "train/report/evaluation_report.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <map>

#include "image/visualization/draw_annotations.hpp"
#include "train/logging/console.hpp"
#include "train/logging/metric_utils.hpp"
#include "train/report/html_page.hpp"
#include "train/report/svg_chart.hpp"

namespace headrace {
namespace {

constexpr size_t max_matrix_class_count = 30;
constexpr size_t max_curve_count = 30;
constexpr size_t curves_per_chart = 5;

/// Returns the classes by ascending F1. The targets of a regression keep their order.
std::vector<ClassResult> sort_worst_first(std::vector<ClassResult> classes) {
  std::ranges::stable_sort(classes, {},
                           [](const ClassResult& result) { return find_metric(result.scores, "F1"); });
  return classes;
}

std::string render_class_table(const EvaluationReport& report, std::span<const std::string> class_names) {
  const std::vector<ClassResult> classes = sort_worst_first(report.details.classes);
  if (classes.empty()) return "";
  std::string table = "<thead><tr><th><th>support";
  for (const auto& [name, value] : classes.front().scores) table += "<th>" + name;
  table += "<tbody>";
  for (const ClassResult& result : classes) {
    table += fmt::format("<tr><th>{}<td>{}", escape_html(get_label_name(result.label, class_names)),
                         result.support);
    for (const auto& [name, value] : result.scores)
      table += "<td>" + format_metric(report.details.score_unit, value);
  }
  return render_note(
             fmt::format("On the validation set, after epoch {}.{}", report.epoch,
                         find_metric(classes.front().scores, "F1") ? " The lowest F1 is first." : "")) +
         fmt::format(R"(<div class="scroll"><table class="numbers">{}</table></div>)", table);
}

/// Returns the labels that the matrix shows, in ascending order: all, or those of the most frequent
/// confusions.
std::vector<int64_t> select_matrix_labels(std::vector<Confusion> confusions) {
  std::ranges::stable_sort(confusions, std::greater(), [](const Confusion& confusion) {
    return confusion.target != confusion.prediction ? confusion.count : 0;
  });
  std::vector<int64_t> labels;
  for (const Confusion& confusion : confusions) {
    for (const int64_t label : {confusion.target, confusion.prediction}) {
      if (labels.size() < max_matrix_class_count && std::ranges::count(labels, label) == 0)
        labels.push_back(label);
    }
  }
  std::ranges::sort(labels);
  return labels;
}

std::string render_confusion_matrix(const EvaluationDetails& details,
                                    std::span<const std::string> class_names) {
  if (details.confusions.empty()) return "";
  std::map<std::pair<int64_t, int64_t>, int64_t> counts;
  std::map<int64_t, int64_t> supports;
  for (const auto [target, prediction, count] : details.confusions) {
    counts[{target, prediction}] = count;
    supports[target] += count;
  }
  // Larger counts, such as those of pixels, would be too wide for the cells.
  const bool shows_counts = std::ranges::max(details.confusions, {}, &Confusion::count).count < 100'000;
  const std::vector<int64_t> labels = select_matrix_labels(details.confusions);
  std::string table = "<thead><tr><th>";
  for (const int64_t label : labels)
    table += fmt::format("<th><span>{}</span>", escape_html(get_label_name(label, class_names)));
  table += "<tbody>";
  for (const int64_t target : labels) {
    table += "<tr><th>" + escape_html(get_label_name(target, class_names));
    for (const int64_t prediction : labels) {
      const int64_t count = counts[{target, prediction}];
      const double fraction = static_cast<double>(count) / std::max<int64_t>(supports[target], 1);
      table += count == 0
                   ? "<td>"
                   : fmt::format(
                         R"(<td style="background: #{}{:02x}">{})",
                         target == prediction ? "2b7bd6" : "d23c3c", std::lround(190 * std::sqrt(fraction)),
                         shows_counts ? std::to_string(count) : fmt::format("{:.1f}%", 100 * fraction));
    }
  }
  return render_note(fmt::format("Rows are true classes, and columns are predictions.{}",
                                 labels.size() < details.classes.size()
                                     ? fmt::format(" It has the {} most confused classes.", labels.size())
                                     : "")) +
         fmt::format(R"(<div class="scroll"><table class="matrix">{}</table></div>)", table);
}

std::string render_precision_recall_charts(const EvaluationDetails& details,
                                           std::span<const std::string> class_names) {
  std::vector<Curve> curves;
  for (const ClassResult& result : sort_worst_first(details.classes)) {
    if (result.curve.empty() || curves.size() == max_curve_count) continue;
    Curve& curve =
        curves.emplace_back(Curve{get_label_name(result.label, class_names), MetricUnit::fraction});
    curve.points.push_back({0, result.curve.front().precision});
    for (const auto [precision, recall] : result.curve) curve.points.push_back({recall, precision});
  }
  std::string charts;
  for (size_t index = 0; index < curves.size(); index += curves_per_chart) {
    charts += render_unit_chart(
        "precision", "recall",
        std::span(curves).subspan(index, std::min(curves_per_chart, curves.size() - index)));
  }
  return render_columns(charts);
}

std::string render_predictions(const std::vector<SamplePrediction>& predictions) {
  std::string figures;
  for (const SamplePrediction& prediction : predictions) {
    figures += fmt::format(R"(<figure class="example{}">)", prediction.is_wrong ? " wrong" : "");
    for (const std::string& jpeg : prediction.jpeg_images) figures += render_jpeg(jpeg);
    std::string caption =
        prediction.jpeg_images.size() > 1
            ? "Top: prediction. Bottom: ground truth.<br>"
            : fmt::format("{}Predicted: {}<br>True: {}<br>", prediction.is_wrong ? "<b>✗</b> " : "",
                          escape_html(prediction.predicted), escape_html(prediction.expected));
    for (const auto& [name, color] : prediction.legend) {
      caption += fmt::format(R"(<span class="swatch"><i style="background: #{:02x}"></i>{}</span>)",
                             fmt::join(color, ""), escape_html(name));
    }
    figures += fmt::format("<figcaption>{}<div><small>{}</small></div></figcaption></figure>", caption,
                           escape_html(prediction.name));
  }
  const bool is_compact = !predictions.empty() && predictions.front().is_compact;
  return is_compact ? fmt::format(R"(<div class="compact">{}</div>)", render_columns(figures))
                    : render_columns(figures);
}

}  // namespace

std::string render_evaluation(const EvaluationReport& report, std::span<const std::string> class_names) {
  return report.representation_html +
         render_section("Results by class", render_class_table(report, class_names)) +
         render_section("Confusion matrix", render_confusion_matrix(report.details, class_names)) +
         render_section("Precision and recall", render_precision_recall_charts(report.details, class_names)) +
         render_section("Worst errors", render_predictions(report.worst_predictions)) +
         render_section("Predictions", render_predictions(report.random_predictions));
}

}  // namespace headrace
