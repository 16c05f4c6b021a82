#include <fmt/format.h>

#include <ranges>

#include "cli/overwrite.hpp"
#include "cli/writers/output_files.hpp"
#include "core/error.hpp"

namespace headrace {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view label_header = "path,label,probability\n";
constexpr std::string_view paths_header = "path\n";

/// Writes one line for each of an image's labels: its most probable ones, or all that reach their thresholds.
class LabelWriter : public PredictionWriter {
 public:
  LabelWriter(const PredictionRequest& request, bool has_multiple_labels)
      : request_(request),
        has_multiple_labels_(has_multiple_labels),
        csv_output_(request.arguments.output_path, request, label_header) {}

  void write(const PredictionBatch& batch, const Source& source, int64_t /*index_offset*/) override {
    if (batch.values.empty())
      fail_input("this run's task predicts no labels; add --out FILE.npy for embeddings");
    std::string rows = std::exchange(header_, "");
    for (size_t row = 0; row < batch.indices.size(); ++row) {
      const std::string path = escape_csv_cell(source.get_output_name(batch.indices[row]));
      const std::span<const float> probabilities = batch.get_values(row);
      const std::vector<int64_t> labels = select_labels(probabilities);
      if (labels.empty()) rows += path + ",,\n";
      for (const int64_t label : labels) {
        rows += fmt::format("{},{},{:.6f}\n", path,
                            escape_csv_cell(request_.dataset_metadata.class_names.at(label)),
                            probabilities[label]);
      }
    }
    csv_output_.write(rows);
  }

  std::string finish() override {
    csv_output_.finish();
    return "labels and their probabilities";
  }

 private:
  std::vector<int64_t> select_labels(std::span<const float> probabilities) const {
    if (has_multiple_labels_) return request_.thresholds->select_labels(probabilities);
    std::vector<int64_t> labels(std::min<size_t>(request_.arguments.top_k, probabilities.size()));
    const auto make_key = [&](int64_t label) { return std::pair(-probabilities[label], label); };
    std::ranges::partial_sort_copy(std::views::iota(int64_t{0}, std::ssize(probabilities)), labels, {},
                                   make_key, make_key);
    return labels;
  }

  const PredictionRequest& request_;
  bool has_multiple_labels_;
  TextOutput csv_output_;
  std::string header_{label_header};
};

/// Writes one column for each target of a regression.
class ValueWriter : public PredictionWriter {
 public:
  explicit ValueWriter(const PredictionRequest& request)
      : header_(make_header(request.dataset_metadata.class_names)),
        csv_output_(request.arguments.output_path, request, header_) {}

  void write(const PredictionBatch& batch, const Source& source, int64_t /*index_offset*/) override {
    std::string rows = std::exchange(header_, "");
    for (size_t row = 0; row < batch.indices.size(); ++row) {
      rows += fmt::format("{},{}\n", escape_csv_cell(source.get_output_name(batch.indices[row])),
                          fmt::join(batch.get_values(row), ","));
    }
    csv_output_.write(rows);
  }

  std::string finish() override {
    csv_output_.finish();
    return "values";
  }

 private:
  // The prefix distinguishes an earlier output from a table of true values.
  static std::string make_header(const std::vector<std::string>& target_names) {
    std::string header = "path";
    for (const std::string& name : target_names) header += "," + escape_csv_cell("predicted_" + name);
    return header + "\n";
  }

  std::string header_;
  TextOutput csv_output_;
};

/// Returns the .npy version 1.0 header of a float32 matrix.
std::string make_npy_header(int64_t row_count, size_t column_count) {
  std::string header_dict =
      fmt::format("{{'descr': '<f4', 'fortran_order': False, 'shape': ({}, {}), }}", row_count, column_count);
  // With the 10-byte prefix and the newline, the header is 128 bytes long.
  header_dict.resize(117, ' ');
  return std::string("\x93NUMPY\x01\x00\x76\x00", 10) + header_dict + '\n';
}

fs::path get_table_path(fs::path matrix_path) { return matrix_path.replace_extension(".paths.csv"); }

/// NumPy writes the same header, and a user's list may start with the same line, so only the pair identifies
/// an earlier output. Returns the table's path.
fs::path check_embedding_overwrite(const fs::path& matrix_path) {
  fs::path table_path = get_table_path(matrix_path);
  check_overwrite(matrix_path, "a file of embeddings", [&](std::string_view bytes) {
    const std::string header = make_npy_header(0, 0);
    return bytes.starts_with(header.substr(0, header.find('('))) && fs::exists(table_path) &&
           fs::file_size(table_path) > 0;
  });
  check_overwrite(table_path, "the table of a file of embeddings", [&](std::string_view /*text*/) {
    return fs::exists(matrix_path) && fs::file_size(matrix_path) > 0;
  });
  return table_path;
}

/// Writes the embeddings as a .npy matrix, and the path of each row to a CSV file next to it.
class EmbeddingWriter : public PredictionWriter {
 public:
  explicit EmbeddingWriter(const PredictionRequest& request)
      : sample_count_(request.count_samples()),
        csv_output_(check_embedding_overwrite(request.arguments.output_path), request, paths_header),
        matrix_file_(request.arguments.output_path) {
    csv_output_.write(paths_header);
  }

  void write(const PredictionBatch& batch, const Source& source, int64_t /*index_offset*/) override {
    if (matrix_file_.size() == 0)
      matrix_file_.write(make_npy_header(sample_count_, batch.embeddings.size() / batch.indices.size()));
    matrix_file_.write(
        ByteSpan(reinterpret_cast<const uint8_t*>(batch.embeddings.data()), batch.embeddings.size_bytes()));
    std::string rows;
    for (const int64_t index : batch.indices) rows += escape_csv_cell(source.get_output_name(index)) + '\n';
    csv_output_.write(rows);
  }

  std::string finish() override {
    matrix_file_.commit();
    csv_output_.finish();
    return "embeddings, whose paths are in the .paths.csv file of the same name";
  }

 private:
  int64_t sample_count_;
  TextOutput csv_output_;
  AtomicFile matrix_file_;
};

}  // namespace

std::unique_ptr<PredictionWriter> make_label_writer(const PredictionRequest& request, PredictionType type) {
  const fs::path output_path = request.arguments.output_path;
  if (output_path.extension() == ".npy") return std::make_unique<EmbeddingWriter>(request);
  if (!output_path.empty() && output_path.extension() != ".csv")
    fail_input("--out is {}; use a .csv file for labels, or a .npy file for embeddings",
               output_path.string());
  if (type == PredictionType::values) return std::make_unique<ValueWriter>(request);
  if (type == PredictionType::labels && !request.dataset_metadata.fields.has_label)
    fail_input("this run trained without labels; add --out FILE.npy for embeddings");
  return std::make_unique<LabelWriter>(request, type == PredictionType::multiple_labels);
}

}  // namespace headrace
