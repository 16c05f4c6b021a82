// Formats a dataset validation report as text and as JSON.

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <nlohmann/json.hpp>

#include "core/json.hpp"
#include "data/validation/dataset_validator.hpp"
#include "data/validation/error_groups.hpp"

namespace headrace {
namespace {

using Json = nlohmann::ordered_json;

constexpr size_t max_listed_class_count = 120;
constexpr size_t max_listed_size_count = 5;
constexpr size_t max_listed_empty_class_count = 20;
constexpr size_t max_listed_errors_per_cause = 3;

struct SizeSummary {
  std::array<int, 3> widths{};  // The minimum, the median and the maximum.
  std::array<int, 3> heights{};
  size_t distinct_count = 0;
  std::vector<std::pair<Size, int64_t>> most_common;
};

std::array<int, 3> compute_min_median_max(std::vector<Size>& sizes, int Size::* dimension) {
  std::ranges::sort(sizes, {}, dimension);
  return {sizes.front().*dimension, sizes[sizes.size() / 2].*dimension, sizes.back().*dimension};
}

std::optional<SizeSummary> summarize_sizes(std::vector<Size> sizes) {
  std::erase(sizes, Size{});
  if (sizes.empty()) return {};
  std::map<std::pair<int, int>, int64_t> counts;
  for (const Size size : sizes) ++counts[{size.width, size.height}];
  SizeSummary summary{compute_min_median_max(sizes, &Size::width),
                      compute_min_median_max(sizes, &Size::height), counts.size()};
  for (const auto& [size, count] : counts)
    summary.most_common.emplace_back(Size{size.first, size.second}, count);
  std::ranges::stable_sort(summary.most_common, std::greater{}, &std::pair<Size, int64_t>::second);
  summary.most_common.resize(std::min(counts.size(), max_listed_size_count));
  return summary;
}

// The name of a split's target field, and the unit of `ClassCount::occurrence_count`.
struct TargetDescription {
  std::string_view field;
  std::string_view unit;
};

TargetDescription describe_target(const Source& source) {
  const TargetFields fields = source.get_target_fields();
  if (fields.has_mask) return {"masks", "pixels"};
  if (fields.has_boxes) return {"boxes", "boxes"};
  if (fields.has_text) return {"text", "occurrences"};
  if (fields.has_vector) return {"multi-label or numeric targets", ""};
  return {fields.has_label ? "labels" : "", ""};
}

std::string format_count(int64_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

// Control characters are replaced, because a file name could contain terminal escape sequences.
void append_line(std::string& output, std::string line) {
  std::ranges::replace_if(line, [](uint8_t character) { return character < ' ' || character == 0x7f; }, '?');
  output.append(line).push_back('\n');
}

void append_size_summary(std::string& output, const SizeSummary& sizes) {
  std::vector<std::string> formatted_sizes;
  formatted_sizes.reserve(sizes.most_common.size());
  for (const auto& [size, count] : sizes.most_common)
    formatted_sizes.push_back(fmt::format("{}x{} ({})", size.width, size.height, count));
  const size_t unlisted_count = sizes.distinct_count - formatted_sizes.size();
  append_line(output, fmt::format("  sizes: {}{}", fmt::join(formatted_sizes, ", "),
                                  unlisted_count > 0 ? fmt::format(", and {} more", unlisted_count) : ""));
  if (sizes.distinct_count == 1) return;
  for (const auto& [name, statistics] : {std::pair{"widths", sizes.widths}, {"heights", sizes.heights}})
    append_line(output,
                fmt::format("  {}: {} to {}, median {}", name, statistics[0], statistics[2], statistics[1]));
}

void append_class_table(std::string& output, std::vector<ClassCount> class_counts, std::string_view unit) {
  if (class_counts.empty()) return;
  const size_t class_count = class_counts.size();
  if (class_count > max_listed_class_count) {
    std::ranges::stable_sort(class_counts, std::greater{}, &ClassCount::sample_count);
    class_counts.erase(class_counts.begin() + 10, class_counts.end() - 10);
    append_line(output,
                fmt::format("  the largest and the smallest of {} classes (--json lists all):", class_count));
  }
  const auto append_row = [&](auto sample_count, auto occurrence_count, std::string_view name) {
    append_line(output, fmt::format("  {:>9}{}  {}", sample_count,
                                    unit.empty() ? "" : fmt::format("{:>13}", occurrence_count), name));
  };
  append_row("images", unit, "class");
  for (const ClassCount& count : class_counts)
    append_row(count.sample_count, count.occurrence_count, count.name);
}

std::vector<std::string> list_empty_classes(const SplitReport& report) {
  std::vector<std::string> names;
  for (const ClassCount& count : report.class_counts) {
    if (count.sample_count == 0) names.push_back(count.name);
  }
  return names;
}

void append_label_coverage(std::string& output, const SplitReport& report) {
  if (report.source->get_target_fields().has_mask) {
    int64_t pixel_count = report.ignored_pixel_count;
    for (const ClassCount& count : report.class_counts) pixel_count += count.occurrence_count;
    append_line(output, fmt::format("  ignored pixels: {} ({:.1f}%)", report.ignored_pixel_count,
                                    100.0 * static_cast<double>(report.ignored_pixel_count) /
                                        static_cast<double>(std::max<int64_t>(pixel_count, 1))));
  }
  std::vector<std::string> names = list_empty_classes(report);
  if (names.empty()) return;
  if (const size_t empty_count = names.size(); empty_count > max_listed_empty_class_count) {
    names.resize(max_listed_empty_class_count);
    names.push_back(fmt::format("and {} more", empty_count - max_listed_empty_class_count));
  }
  append_line(output, fmt::format("  empty classes: {}", fmt::join(names, ", ")));
}

void append_errors(std::string& output, std::string_view split,
                   const std::vector<std::string_view>& messages) {
  const size_t listed_count = std::min(messages.size(), max_listed_errors_per_cause);
  for (size_t i = 0; i < listed_count; ++i) append_line(output, fmt::format("{}: {}", split, messages[i]));
  if (listed_count < messages.size())
    append_line(output, fmt::format("  and {} more with this cause (--json lists all)",
                                    messages.size() - listed_count));
}

void append_split_report(std::string& output, const SplitReport& report) {
  if (!report.source) return append_line(output, fmt::format("{}: cannot be opened", report.split));
  const auto [field, unit] = describe_target(*report.source);
  append_line(output,
              fmt::format("{}: {} with {}{}", report.split, format_count(report.source->size(), "sample"),
                          field.empty() ? "no labels" : field,
                          field.empty() || report.empty_sample_count == 0
                              ? ""
                              : fmt::format(", of which {} empty", report.empty_sample_count)));
  if (const auto sizes = summarize_sizes(report.image_sizes)) append_size_summary(output, *sizes);
  append_class_table(output, report.class_counts, unit);
  append_label_coverage(output, report);
  for (const std::string& warning : report.warnings) append_line(output, "  note: " + warning);
}

Json make_json(const SizeSummary& sizes) {
  Json json{{"distinct", sizes.distinct_count}};
  for (const auto& [name, statistics] : {std::pair{"width", sizes.widths}, {"height", sizes.heights}})
    json[name] = {{"min", statistics[0]}, {"median", statistics[1]}, {"max", statistics[2]}};
  for (const auto& [size, count] : sizes.most_common)
    json["commonest"].push_back({{"width", size.width}, {"height", size.height}, {"images", count}});
  return json;
}

Json make_json(const SplitReport& report) {
  Json json{{"faults", report.errors}};
  if (!report.source) return json;
  const auto [field, unit] = describe_target(*report.source);
  json["samples"] = report.source->size();
  json["target"] = field.empty() ? Json() : Json(field);
  json["empty"] = field.empty() ? 0 : report.empty_sample_count;
  Json& classes = json["classes"] = Json::array();
  for (const ClassCount& count : report.class_counts) {
    classes.push_back({{"name", count.name}, {"images", count.sample_count}});
    if (!unit.empty()) classes.back()[std::string(unit)] = count.occurrence_count;
  }
  json["empty_classes"] = list_empty_classes(report);
  if (report.source->get_target_fields().has_mask) json["ignored_pixels"] = report.ignored_pixel_count;
  const auto sizes = summarize_sizes(report.image_sizes);
  json["sizes"] = sizes ? make_json(*sizes) : Json();
  json["notes"] = report.warnings;
  return json;
}

}  // namespace

std::string ValidationReport::format_text() const {
  std::string output;
  for (const SplitReport& report : splits) append_split_report(output, report);
  output += '\n';
  for (const SplitReport& report : splits) {
    std::vector<std::string> errors = report.errors;
    for (const CrossSplitDuplicate& duplicate : duplicates) {
      if (duplicate.second_split == report.split)
        errors.push_back(fmt::format("{} is identical to {} in {}; remove one", duplicate.second_sample_name,
                                     duplicate.first_sample_name, duplicate.first_split));
    }
    for (const auto& messages : group_errors_by_cause(errors)) append_errors(output, report.split, messages);
  }
  append_line(output, count_errors() == 0 ? "no errors" : format_count(count_errors(), "error"));
  return output;
}

std::string ValidationReport::format_json() const {
  Json json{{"faults", count_errors()}};
  for (const SplitReport& report : splits) json[report.split] = make_json(report);
  json["identical"] = Json::array();
  for (const CrossSplitDuplicate& duplicate : duplicates)
    json["identical"].push_back({{duplicate.first_split, duplicate.first_sample_name},
                                 {duplicate.second_split, duplicate.second_sample_name}});
  return dump_json(json) + "\n";
}

}  // namespace headrace
