// Reads images with adjacent transcription files, the layout of OCRopus, Kraken, Calamari and Tesseract.

#include <unordered_map>

#include "core/error.hpp"
#include "core/text/line_reader.hpp"
#include "core/text/strings.hpp"
#include "data/sources/common/error_collector.hpp"
#include "data/sources/common/warning_counter.hpp"
#include "data/sources/text/text_directory.hpp"
#include "data/sources/text/text_source.hpp"

namespace headrace {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view text_extension = "gt.txt";

struct TranscriptionPair {
  std::string_view transcription;
  std::string_view image;
  int priority = 0;  ///< Among the images of one text, the lowest value is selected.
};

void read_transcription(const fs::path& root, const TranscriptionPair& pair, Transcripts& transcripts) {
  const fs::path path = root / pair.transcription;
  LineReader lines(path);
  const std::string_view text = lines.read_line();
  if (!lines.read_line().empty()) {
    fail_input("{}: this is a second line of text; split the image into lines, with one file each",
               lines.get_location());
  }
  transcripts.add(pair.image, text, path.native());
}

}  // namespace

bool has_transcriptions(const fs::path& directory) {
  constexpr int max_scanned_entries = 1000;
  std::error_code error;
  fs::recursive_directory_iterator entry(directory, fs::directory_options::follow_directory_symlink, error);
  for (int scanned_count = 0; !error && entry != end(entry) && scanned_count < max_scanned_entries;
       ++scanned_count, entry.increment(error)) {
    const std::string name = entry->path().filename();
    if (is_hidden_or_system_path(name)) {
      entry.disable_recursion_pending();
    } else if (has_extension(name, text_extension)) {
      return true;
    }
  }
  return false;
}

bool probe_text_directory(const fs::path& path, const SourceOptions& options) {
  const TargetFields required_fields = options.required_fields;
  return fs::is_directory(path) &&
         (required_fields.has_text ||
          (!has_targets_other_than(required_fields, {}) && has_transcriptions(path)));
}

SourcePtr open_text_directory(const fs::path& path, const SourceOptions& options) {
  const StringTable files = list_files_recursively(path);
  std::vector<TranscriptionPair> pairs;
  std::unordered_map<std::string_view, size_t> pair_index_by_stem;
  for (int64_t i = 0; i < files.size(); ++i) {
    if (!has_extension(files[i], text_extension)) continue;
    pair_index_by_stem.emplace(strip_extension(strip_extension(files[i])), pairs.size());
    pairs.push_back({files[i]});
  }

  WarningCounter unpaired_images;
  for (int64_t i = 0; i < files.size(); ++i) {
    if (!has_image_extension(files[i])) continue;
    const std::string_view stem = strip_extension(files[i]);
    auto it = pair_index_by_stem.find(stem);
    if (it == pair_index_by_stem.end()) it = pair_index_by_stem.find(files[i]);
    int priority = 0;
    if (it == pair_index_by_stem.end()) {
      priority = has_extension(stem, "nrm") ? 1 : has_extension(stem, "bin") ? 2 : 0;
      if (priority > 0) it = pair_index_by_stem.find(strip_extension(stem));
    }
    if (it == pair_index_by_stem.end()) {
      unpaired_images.add(files[i]);
    } else if (TranscriptionPair& pair = pairs[it->second]; pair.image.empty() || priority < pair.priority) {
      pair = {pair.transcription, files[i], priority};
    }
  }

  Transcripts transcripts;
  WarningCounter unpaired_transcriptions;
  ErrorCollector errors;
  for (const TranscriptionPair& pair : pairs) {
    if (pair.image.empty()) {
      unpaired_transcriptions.add(pair.transcription);
    } else {
      errors.try_call([&] { read_transcription(path, pair, transcripts); });
    }
  }
  errors.throw_unless_validating();
  if (transcripts.image_paths.size() == 0) {
    fail_input(
        "{} contains no image X.png with its text in an adjacent X.gt.txt; add those files, or pass a list "
        "of paths and texts",
        path.string());
  }
  for (const auto& [counter, description] : {std::pair{unpaired_images, "image(s) without a .gt.txt file"},
                                             {unpaired_transcriptions, ".gt.txt file(s) without an image"}}) {
    if (counter.count() == 0) continue;
    transcripts.warnings.push_back(fmt::format("{} {} are ignored, such as {}", counter.count(), description,
                                               counter.get_first_location()));
  }
  return make_text_source(path, path, std::move(transcripts), options);
}

}  // namespace headrace
