#include "data/sources/segmentation/class_count.hpp"

#include <fmt/ranges.h>

#include <ranges>

#include "core/error.hpp"
#include "core/parallel_for.hpp"
#include "core/random.hpp"
#include "core/system_resources.hpp"
#include "data/sources/segmentation/mask_encoding.hpp"
#include "data/sources/segmentation/mask_threshold.hpp"

namespace headrace {
namespace {

// Scanning this much takes a few seconds on one core.
constexpr int64_t max_scanned_mask_count = 50'000;
constexpr int64_t max_scanned_pixel_count = int64_t{1} << 32;
constexpr int64_t sample_size = 64;
constexpr size_t max_listed_label_count = 8;

struct ScanResult {
  LabelHistogram histogram;
  int64_t pixel_count = 0;
};

// Scans the first `count` masks of a fixed permutation. A few invalid masks are skipped, since they are
// reported when their samples are read.
ScanResult scan_masks(const MaskFiles& files, int64_t count,
                      const std::function<void(ByteSpan, LabelHistogram&)>& count_labels) {
  const Permutation permutation(files.count, PhiloxGenerator(0, RngStream::subset));
  const int thread_count = get_usable_core_count();
  std::vector<LabelHistogram> histograms(thread_count);
  std::vector<Buffer> buffers(thread_count);
  std::vector<std::string> errors(count);
  parallel_for(count, thread_count, [&](int worker_index, int64_t position) {
    const int64_t index = permutation(position);
    try {
      count_labels(files.read_mask(index, buffers[worker_index]), histograms[worker_index]);
    } catch (const InputError& error) {
      errors[position] = fmt::format("{}: {}", files.get_mask_name(index), error.what());
    }
  });
  std::erase(errors, "");
  if (2 * std::ssize(errors) > count) fail_input("{}", errors.front());
  ScanResult result;
  for (const LabelHistogram& histogram : histograms) {
    for (const auto& [label, pixel_count] : histogram) {
      result.histogram[label] += pixel_count;
      result.pixel_count += pixel_count;
    }
  }
  return result;
}

}  // namespace

int infer_class_count(const MaskFiles& files,
                      const std::function<void(ByteSpan, LabelHistogram&)>& count_labels) {
  const int64_t sampled_count = std::min(files.count, sample_size);
  ScanResult scan = scan_masks(files, sampled_count, count_labels);
  const bool can_scan_all = files.count <= max_scanned_mask_count &&
                            scan.pixel_count * files.count <= max_scanned_pixel_count * sampled_count;
  if (can_scan_all && sampled_count < files.count) scan = scan_masks(files, files.count, count_labels);

  std::set<uint32_t> labels;
  int64_t foreground_count = 0;
  for (const auto& [label, pixel_count] : scan.histogram) {
    if (label >= 0) labels.insert(label);
    if (label > 0) foreground_count += pixel_count;
  }
  const int max_label = labels.empty() ? 0 : static_cast<int>(*labels.rbegin());
  // Blurred binary masks have nearly all gray levels, but in few pixels.
  const bool is_blurred =
      max_label >= foreground_threshold && max_label < 255 && 5 * foreground_count < scan.pixel_count;
  if (are_values_sparse(labels) || is_blurred) {
    fail_input(
        "{}: the masks have the values {}{}, up to {}, which do not look like class indices; set data.colors "
        "to each class's gray level, "
        "data.mask_encoding=threshold for blurred binary masks, or task.classes={} if they are indices",
        files.location, fmt::join(labels | std::views::take(max_listed_label_count), ", "),
        labels.size() > max_listed_label_count ? ", ..." : "", max_label, max_label + 1);
  }
  if (!can_scan_all && sampled_count < files.count) {
    fail_input(
        "{} has {} masks, which are too many to scan for the class count; add task.classes=N for the labels "
        "0 to N-1 (the largest label in {} masks is {})",
        files.location, files.count, sampled_count, max_label);
  }
  return std::max(max_label + 1, 2);
}

}  // namespace headrace
