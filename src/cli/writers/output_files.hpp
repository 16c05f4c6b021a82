#pragma once

#include <functional>
#include <set>

#include "cli/writers/prediction_writer.hpp"

namespace headrace {

/// Quotes `text` for CSV, and escapes a leading character that a spreadsheet would interpret as a formula.
std::string escape_csv_cell(std::string_view text);

/// Writes to a file that `finish` commits atomically, or to standard output if the path is empty.
class TextOutput {
 public:
  /// Throws InputError if `path` is one of the request's inputs, or fails `check_overwrite`.
  TextOutput(const std::filesystem::path& path, const PredictionRequest& request,
             const std::function<bool(std::string_view)>& is_previous_output);
  /// Opens a CSV file, which replaces only one with the same `header` line.
  TextOutput(const std::filesystem::path& path, const PredictionRequest& request, std::string_view header);

  void write(std::string_view text);
  void finish();

 private:
  std::optional<AtomicFile> file_;
};

/// A directory with one file per sample, named after the sample's path relative to the common parent
/// directory. An error or a stop signal before `finish` removes the files.
class OutputDirectory {
 public:
  /// Throws InputError if `directory` is not empty, so that no label or image is overwritten.
  OutputDirectory(std::filesystem::path directory, const PredictionRequest& request);
  OutputDirectory(const OutputDirectory&) = delete;
  OutputDirectory& operator=(const OutputDirectory&) = delete;
  ~OutputDirectory();

  /// Writes `subdirectory`/NAME`extension`. `sample_index` counts over the samples of all sources.
  void write(std::string_view subdirectory, int64_t sample_index, std::string_view extension,
             std::string_view bytes);
  void finish() { unfinished_subdirectories_.clear(); }

 private:
  void remove_unfinished_subdirectories() const;

  std::filesystem::path directory_;
  std::vector<std::string> file_stems_;
  std::set<std::filesystem::path> unfinished_subdirectories_;
};

}  // namespace headrace
