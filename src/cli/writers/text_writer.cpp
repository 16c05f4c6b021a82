#include <map>

#include "cli/writers/output_files.hpp"
#include "core/error.hpp"

namespace headrace {
namespace {

constexpr std::string_view text_header = "path,text,confidence\n";

class TextWriter : public PredictionWriter {
 public:
  explicit TextWriter(const PredictionRequest& request)
      : csv_output_(request.arguments.output_path, request, text_header) {}

  // Batches are bucketed by width, so rows are buffered and written in input order.
  void write(const PredictionBatch& batch, const Source& source, int64_t index_offset) override {
    for (size_t i = 0; i < batch.indices.size(); ++i) {
      const Annotation& prediction = batch.annotations[i];
      pending_rows_[index_offset + batch.indices[i]] =
          fmt::format("{},{},{:.6g}\n", escape_csv_cell(source.get_output_name(batch.indices[i])),
                      escape_csv_cell(*prediction.text), *prediction.confidence);
    }
    std::string rows = std::exchange(header_, "");
    for (; pending_rows_.contains(written_count_); ++written_count_)
      rows += pending_rows_.extract(written_count_).mapped();
    csv_output_.write(rows);
  }

  std::string finish() override {
    csv_output_.finish();
    return "text and its confidence";
  }

 private:
  TextOutput csv_output_;
  std::string header_{text_header};
  std::map<int64_t, std::string> pending_rows_;
  int64_t written_count_ = 0;
};

}  // namespace

std::unique_ptr<PredictionWriter> make_text_writer(const PredictionRequest& request) {
  const std::filesystem::path output_path = request.arguments.output_path;
  if (!output_path.empty() && output_path.extension() != ".csv")
    fail_input("--out is {}; use a .csv file for the recognized text", output_path.string());
  return std::make_unique<TextWriter>(request);
}

}  // namespace headrace
