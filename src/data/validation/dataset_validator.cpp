#include "data/validation/dataset_validator.hpp"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <map>
#include <numeric>

#include <deque>
#include "core/parallel_for.hpp"
#include "core/system_resources.hpp"
#include "core/text/unicode.hpp"
#include "data/sources/common/error_collector.hpp"
#include "image/codecs/decoder.hpp"
#include "image/mask.hpp"

namespace headrace {
namespace {

uint64_t hash_pixels(const ImageView& pixels, Size size) {
  uint64_t hash = size.get_area() * pixels.channel_count + size.width;
  for (int y = 0; y < size.height; ++y)
    hash = XXH3_64bits_withSeed(pixels.at(0, y), pixels.get_row_bytes(), hash);
  return hash;
}

// The errors and statistics that one thread collects.
struct ThreadResults {
  std::map<int64_t, std::string> errors;       // Keyed by sample index.
  std::map<int64_t, ClassCount> class_counts;  // Keyed by label or character.
  int64_t empty_sample_count = 0;
  int64_t ignored_pixel_count = 0;

  void merge(ThreadResults other) {
    errors.merge(other.errors);
    for (const auto& [label, class_count] : other.class_counts) {
      class_counts[label].sample_count += class_count.sample_count;
      class_counts[label].occurrence_count += class_count.occurrence_count;
    }
    empty_sample_count += other.empty_sample_count;
    ignored_pixel_count += other.ignored_pixel_count;
  }
};

class SampleValidator {
 public:
  explicit SampleValidator(SplitReport& report)
      : source_(*report.source), fields_(source_.get_target_fields()), report_(report) {}

  /// Reads and decodes one sample, and records its statistics or its error.
  void validate_sample(int64_t index) {
    std::optional<Sample> sample;
    try {
      sample = source_.read_sample(index, buffer_);
      validate_image(index, *sample);
    } catch (const InputError& error) {
      // Errors from the source already contain the sample's name.
      results_.errors[index] =
          sample ? fmt::format("{}: {}", source_.get_sample_name(index), error.what()) : error.what();
    }
  }

  ThreadResults release_results() { return std::move(results_); }

 private:
  void validate_image(int64_t index, const Sample& sample) {
    count_classes(sample);
    const Size size = decoder_.open(sample.image);
    const int channel_count = decoder_.get_channel_count();
    if (channel_count != source_.get_channel_count() &&
        (channel_count != 1 || source_.get_channel_count() != 3))
      fail_input("this image has {} channels, but the dataset has {}", channel_count,
                 source_.get_channel_count());
    report_.pixel_hashes[index] = hash_pixels(decoder_.decode_all(), size);
    report_.image_sizes[index] = size;
    if (fields_.has_mask && sample.targets.mask.region != Rect::from_size(size)) {
      fail_input("the image has {}x{} pixels, but its mask has {}x{}", size.width, size.height,
                 sample.targets.mask.region.width, sample.targets.mask.region.height);
    }
  }

  void count_classes(const Sample& sample) {
    std::map<int64_t, int64_t> occurrence_counts;
    if (fields_.has_mask) {
      for_each_run(sample.targets.mask,
                   [&](const MaskRun& run) { occurrence_counts[run.value] += run.length; });
      if (const auto ignored = occurrence_counts.extract(get_ignore_value(sample.targets.mask.channel_count)))
        results_.ignored_pixel_count += ignored.mapped();
    } else if (fields_.has_boxes) {
      for (const Box& box : sample.targets.geometry.boxes) ++occurrence_counts[box.label];
    } else if (fields_.has_text) {
      for (const char32_t character : decode_utf8(sample.targets.text)) ++occurrence_counts[character];
    } else if (fields_.has_vector) {
      for (int64_t label = 0; label < std::ssize(sample.targets.vector); ++label) {
        if (sample.targets.vector[label] != 0) occurrence_counts[label] = 1;
      }
    } else if (fields_.has_label && sample.targets.label >= 0) {
      occurrence_counts[sample.targets.label] = 1;
    }
    results_.empty_sample_count += occurrence_counts.empty() ? 1 : 0;
    for (const auto& [label, occurrence_count] : occurrence_counts) {
      ClassCount& class_count = results_.class_counts[label];
      ++class_count.sample_count;
      class_count.occurrence_count += occurrence_count;
    }
  }

  const Source& source_;
  TargetFields fields_;
  SplitReport& report_;
  Buffer buffer_;
  Decoder decoder_;
  ThreadResults results_;
};

ThreadResults validate_samples(SplitReport& report, const ValidationOptions& options) {
  const int64_t sample_count = report.source->size();
  report.image_sizes.resize(sample_count);
  report.pixel_hashes.resize(sample_count);
  const int thread_count = options.thread_count > 0 ? options.thread_count : get_usable_core_count();
  std::deque<SampleValidator> validators;
  for (int i = 0; i < thread_count; ++i) validators.emplace_back(report);
  parallel_for(sample_count, thread_count, [&](int worker_index, int64_t index) {
    validators[worker_index].validate_sample(index);
    if (worker_index == 0 && options.on_progress) options.on_progress(index + 1, sample_count);
  });
  ThreadResults merged_results;
  for (SampleValidator& validator : validators) merged_results.merge(validator.release_results());
  return merged_results;
}

std::vector<ClassCount> assign_class_names(std::map<int64_t, ClassCount> counts, const Source& source) {
  const bool has_text = source.get_target_fields().has_text;
  const std::vector<std::string>& class_names = source.get_class_names();
  for (int64_t label = 0; !has_text && label < std::ssize(class_names); ++label)
    counts[label].name = class_names[label];
  std::vector<ClassCount> class_counts;
  for (auto& [label, class_count] : counts) {
    if (class_count.name.empty())
      class_count.name = has_text ? describe_character(static_cast<char32_t>(label)) : std::to_string(label);
    class_counts.push_back(std::move(class_count));
  }
  return class_counts;
}

// Returns the indices of the readable images, sorted by pixel hash and then by index.
std::vector<int64_t> sort_indices_by_hash(const SplitReport& report) {
  std::vector<int64_t> sorted_indices;
  for (int64_t index = 0; index < std::ssize(report.image_sizes); ++index) {
    if (report.image_sizes[index].get_area() > 0) sorted_indices.push_back(index);
  }
  std::ranges::stable_sort(sorted_indices, {}, [&](int64_t index) { return report.pixel_hashes[index]; });
  return sorted_indices;
}

void warn_about_duplicates(SplitReport& report) {
  const Source& source = *report.source;
  const std::vector<int64_t> sorted_indices = sort_indices_by_hash(report);
  for (const bool labels_differ : {false, true}) {
    int64_t duplicate_count = 0;
    std::string first_duplicate;
    for (size_t i = 1; i < sorted_indices.size(); ++i) {
      const auto [previous_index, index] = std::pair(sorted_indices[i - 1], sorted_indices[i]);
      if (report.pixel_hashes[previous_index] != report.pixel_hashes[index] ||
          (source.get_label(previous_index) != source.get_label(index)) != labels_differ)
        continue;
      if (duplicate_count++ == 0)
        first_duplicate =
            fmt::format("{} and {}", source.get_sample_name(previous_index), source.get_sample_name(index));
    }
    if (duplicate_count == 0) continue;
    report.warnings.push_back(fmt::format("{} {} another image in this split{}, for example {}",
                                          duplicate_count,
                                          duplicate_count == 1 ? "image duplicates" : "images duplicate",
                                          labels_differ ? " that has another label" : "", first_duplicate));
  }
}

void find_cross_split_duplicates(const SplitReport& first_report, const SplitReport& second_report,
                                 std::vector<CrossSplitDuplicate>& duplicates) {
  const std::vector<int64_t> sorted_indices = sort_indices_by_hash(first_report);
  for (int64_t index = 0; index < std::ssize(second_report.pixel_hashes); ++index) {
    const auto match =
        std::ranges::lower_bound(sorted_indices, second_report.pixel_hashes[index], {},
                                 [&](int64_t other_index) { return first_report.pixel_hashes[other_index]; });
    if (match == sorted_indices.end() ||
        first_report.pixel_hashes[*match] != second_report.pixel_hashes[index])
      continue;
    duplicates.push_back({first_report.split, first_report.source->get_sample_name(*match),
                          second_report.split, second_report.source->get_sample_name(index)});
  }
}

}  // namespace

SplitReport validate_split(std::string split, const std::function<SourcePtr()>& open_dataset,
                           const ValidationOptions& options) {
  SplitReport report{.split = std::move(split)};
  report.errors = collect_input_errors([&] { report.source = open_dataset(); });
  if (!report.source) return report;
  ThreadResults results = validate_samples(report, options);
  for (auto& [index, message] : results.errors) report.errors.push_back(std::move(message));
  for (int label = 0; label < options.mask_class_count; ++label) results.class_counts.try_emplace(label);
  report.class_counts = assign_class_names(std::move(results.class_counts), *report.source);
  report.empty_sample_count = results.empty_sample_count;
  report.ignored_pixel_count = results.ignored_pixel_count;
  report.warnings = report.source->get_warnings();
  warn_about_duplicates(report);
  return report;
}

ValidationReport::ValidationReport(std::vector<SplitReport> split_reports)
    : splits(std::move(split_reports)) {
  for (size_t second_index = 1; second_index < splits.size(); ++second_index) {
    for (size_t first_index = 0; first_index < second_index; ++first_index)
      find_cross_split_duplicates(splits[first_index], splits[second_index], duplicates);
  }
}

int64_t ValidationReport::count_errors() const {
  return std::accumulate(
      splits.begin(), splits.end(), std::ssize(duplicates),
      [](int64_t sum, const SplitReport& report) { return sum + std::ssize(report.errors); });
}

}  // namespace headrace
