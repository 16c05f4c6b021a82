#pragma once

#include <span>
#include "data/sources/source.hpp"

namespace headrace {

/// Creates a view of the samples of `source` at `indices`, in that order.
SourcePtr make_subset(SourcePtr source, std::vector<int64_t> indices);

/// Splits `source` into disjoint random subsets of the given `sizes`, each in the source's order. The sum of
/// `sizes` must not exceed the size of `source`.
std::vector<SourcePtr> split_randomly(const SourcePtr& source, std::span<const int64_t> sizes, uint64_t seed);

/// Returns the remainder and a random `fraction` of `source`, each in the source's order and with the same
/// class proportions. A sample with several classes counts for its rarest one. Each class keeps a sample in
/// the remainder.
std::pair<SourcePtr, SourcePtr> split_stratified(const SourcePtr& source, double fraction, uint64_t seed);

/// Returns per-sample weights under which all classes are sampled with equal probability.
std::vector<double> compute_balanced_weights(const Source& source);

}  // namespace headrace
