#include "cli/writers/output_files.hpp"

#include <fstream>
#include <unordered_map>
#include <unordered_set>

#include "cli/overwrite.hpp"
#include "core/error.hpp"
#include "core/text/strings.hpp"
#include "data/sources/common/directory_scan.hpp"
#include "distributed/launch/failure.hpp"
#include "distributed/launch/signals.hpp"

namespace headrace {
namespace {

namespace fs = std::filesystem;

// Returns the samples' paths relative to their common parent directory, without image extensions.
std::vector<std::string> make_unique_file_stems(const PredictionRequest& request) {
  std::vector<std::string> names;
  for (const SourcePtr& source : request.sources) {
    for (int64_t i = 0; i < source->size(); ++i)
      names.push_back(fs::absolute(source->get_output_name(i)).lexically_normal());
  }
  const auto [first, last] = std::ranges::minmax(names);
  const size_t common_prefix_length =
      first.rfind('/', std::ranges::mismatch(first, last).in1 - first.begin() - 1) + 1;
  std::unordered_set<std::string> used_names;
  std::unordered_map<std::string, int> copy_counts;
  for (std::string& name : names) {
    const std::string relative_path = name.substr(common_prefix_length);
    name = has_image_extension(relative_path) ? std::string(strip_extension(relative_path)) : relative_path;
    while (!used_names.insert(name).second) {
      const int copy_index = ++copy_counts[relative_path];
      name = copy_index == 1 ? relative_path : fmt::format("{}-{}", relative_path, copy_index);
    }
  }
  return names;
}

}  // namespace

std::string escape_csv_cell(std::string_view text) {
  std::string cell = text.find_first_of("=+-@\t\r") == 0 ? "'" : "";
  for (const char character : text) cell.append(character == '"' ? 2 : 1, character);
  return cell.find_first_of(",;\"\t\r\n") == std::string::npos ? cell : '"' + cell + '"';
}

TextOutput::TextOutput(const fs::path& path, const PredictionRequest& request,
                       const std::function<bool(std::string_view)>& is_previous_output) {
  if (path.empty()) return;
  for (const std::string& input_path : request.input_paths) {
    std::error_code error;
    if (fs::equivalent(input_path, path, error))
      fail_input("{} is an input and would be overwritten; choose another --out", input_path);
  }
  check_overwrite(path, "a file of such predictions", is_previous_output);
  file_.emplace(path);
}

TextOutput::TextOutput(const fs::path& path, const PredictionRequest& request, std::string_view header)
    : TextOutput(path, request, [&](std::string_view text) { return text.starts_with(header); }) {}

void TextOutput::write(std::string_view text) { file_ ? file_->write(text) : fmt::print("{}", text); }

void TextOutput::finish() {
  if (file_) file_->commit();
}

OutputDirectory::OutputDirectory(fs::path directory, const PredictionRequest& request)
    : directory_(std::move(directory)), file_stems_(make_unique_file_stems(request)) {
  if (fs::exists(directory_) && !(fs::is_directory(directory_) && fs::is_empty(directory_)))
    fail_input("{} already exists, and its files could be overwritten; set --out to a new or empty directory",
               directory_.string());
  install_stop_signal_handlers();
}

OutputDirectory::~OutputDirectory() { remove_unfinished_subdirectories(); }

void OutputDirectory::remove_unfinished_subdirectories() const {
  std::error_code error;
  for (const fs::path& subdirectory : unfinished_subdirectories_) fs::remove_all(subdirectory, error);
}

void OutputDirectory::write(std::string_view subdirectory, int64_t sample_index, std::string_view extension,
                            std::string_view bytes) {
  if (get_stop_signal() != 0) {
    remove_unfinished_subdirectories();
    exit_immediately(128 + get_stop_signal());
  }
  if (!unfinished_subdirectories_.contains(directory_ / subdirectory)) {
    // Only a directory that this object created may be removed again.
    if (!fs::create_directories(directory_ / subdirectory))
      fail("{} was created by another process; choose another --out", (directory_ / subdirectory).string());
    unfinished_subdirectories_.insert(directory_ / subdirectory);
  }
  const fs::path path = (directory_ / subdirectory / file_stems_[sample_index]) += extension;
  fs::create_directories(path.parent_path());
  // Syncing each of many small files, as AtomicFile does, would take longer than inference.
  std::ofstream file(path, std::ios::binary);
  if (!(file << bytes).flush()) fail("{} cannot be written", path.string());
}

}  // namespace headrace
