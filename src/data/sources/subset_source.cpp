// Implements subsets of a source, random splits and class-balanced sampling weights.

#include <cmath>
#include <map>
#include <numeric>
#include <unordered_map>

#include "core/error.hpp"
#include "core/hash.hpp"
#include "core/random.hpp"
#include "data/sources/forwarding_source.hpp"
#include "data/sources/subset_source.hpp"

namespace headrace {
namespace {

class SubsetSource : public ForwardingSource {
 public:
  SubsetSource(SourcePtr parent, std::vector<int64_t> indices)
      : ForwardingSource(std::move(parent)), indices_(std::move(indices)) {}

  int64_t size() const override { return std::ssize(indices_); }

  uint64_t compute_fingerprint() const override {
    Hasher hasher;
    hasher.add(parent().compute_fingerprint());
    for (const int64_t index : indices_) hasher.add(index);
    return hasher.value();
  }

 private:
  int64_t to_parent_index(int64_t index) const override { return indices_[index]; }

  std::vector<int64_t> indices_;
};

/// Returns the classes of a sample, or none if it has neither a label, nor boxes, nor a multi-hot vector.
std::vector<int64_t> list_classes(const Source& source, int64_t index) {
  const TargetFields fields = source.get_target_fields();
  if (source.get_collated_dataset() != nullptr) return {};
  if (fields.has_label) return {source.get_label(index)};
  std::vector<int64_t> labels;
  for (const Box& box : source.get_boxes(index)) labels.push_back(box.label);
  const std::vector<float> values =
      fields.has_vector ? source.get_targets(index).vector : std::vector<float>();
  for (int64_t label = 0; label < std::ssize(values); ++label) {
    if (values[label] != 0 && values[label] != 1) return {};
    if (values[label] == 1) labels.push_back(label);
  }
  return labels;
}

}  // namespace

SourcePtr make_subset(SourcePtr source, std::vector<int64_t> indices) {
  for (const int64_t index : indices) {
    if (index < 0 || index >= source->size())
      fail_input("index {} is out of range for {} samples; indices start at 0", index, source->size());
  }
  return std::make_shared<SubsetSource>(std::move(source), std::move(indices));
}

std::vector<SourcePtr> split_randomly(const SourcePtr& source, std::span<const int64_t> sizes,
                                      uint64_t seed) {
  const Permutation permutation(source->size(), PhiloxGenerator(seed, RngStream::subset));
  std::vector<SourcePtr> subsets;
  int64_t used_count = 0;
  for (const int64_t size : sizes) {
    if (size < 0 || size > source->size() - used_count) {
      fail_input("a subset of {} samples is requested, but only {} remain; use smaller sizes", size,
                 source->size() - used_count);
    }
    std::vector<int64_t> indices(size);
    for (int64_t& index : indices) index = permutation(used_count++);
    std::ranges::sort(indices);
    subsets.push_back(make_subset(source, std::move(indices)));
  }
  return subsets;
}

std::pair<SourcePtr, SourcePtr> split_stratified(const SourcePtr& source, double fraction, uint64_t seed) {
  std::unordered_map<int64_t, int64_t> class_counts;
  for (int64_t index = 0; index < source->size(); ++index) {
    for (const int64_t label : list_classes(*source, index)) ++class_counts[label];
  }
  const Permutation permutation(source->size(), PhiloxGenerator(seed, RngStream::subset, 1));
  std::map<int64_t, std::vector<int64_t>> strata;
  for (int64_t position = 0; position < source->size(); ++position) {
    const int64_t index = permutation(position);
    const std::vector<int64_t> labels = list_classes(*source, index);
    strata[labels.empty() ? -1 : std::ranges::min(labels, {}, [&](int64_t label) {
      return class_counts[label];
    })].push_back(index);
  }
  std::vector<int64_t> remaining_indices;
  std::vector<int64_t> selected_indices;
  // Rounding errors carry over to the next stratum, so that the total has the requested size.
  double deficit = 0;
  for (const auto& [label, indices] : strata) {
    const double exact_count = fraction * static_cast<double>(indices.size());
    const int64_t count = std::min(std::clamp<int64_t>(std::llround(deficit + exact_count),
                                                       std::floor(exact_count), std::ceil(exact_count)),
                                   std::ssize(indices) - 1);
    deficit += exact_count - count;
    selected_indices.insert(selected_indices.end(), indices.begin(), indices.begin() + count);
    remaining_indices.insert(remaining_indices.end(), indices.begin() + count, indices.end());
  }
  std::ranges::sort(remaining_indices);
  std::ranges::sort(selected_indices);
  return {make_subset(source, std::move(remaining_indices)),
          make_subset(source, std::move(selected_indices))};
}

std::vector<double> compute_balanced_weights(const Source& source) {
  if (!source.get_target_fields().has_label)
    fail_input("classes cannot be balanced in a dataset without labels; pass weights instead");
  std::unordered_map<int64_t, double> class_counts;
  for (int64_t i = 0; i < source.size(); ++i) ++class_counts[source.get_label(i)];
  std::vector<double> weights(source.size());
  for (int64_t i = 0; i < source.size(); ++i) weights[i] = 1 / class_counts[source.get_label(i)];
  return weights;
}

}  // namespace headrace
