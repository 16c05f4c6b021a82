#pragma once

#include <functional>

#include "data/sources/source.hpp"

namespace headrace {

/// A callback that returns sample indices. It is called only if the source is Prefetchable.
using IndexProvider = std::function<std::vector<int64_t>()>;

/// An optional second base class for a Source that benefits from knowing which samples will be read next.
class Prefetchable {
 public:
  virtual ~Prefetchable() = default;
  virtual std::shared_ptr<void> prefetch_samples(const IndexProvider& get_indices) const = 0;
};

/// Notifies `source` that the samples from `get_indices` will be read soon. Destroying the returned handle
/// cancels the hint.
inline std::shared_ptr<void> prefetch_samples(const Source& source, const IndexProvider& get_indices) {
  const auto* prefetchable = dynamic_cast<const Prefetchable*>(&source);
  return prefetchable != nullptr ? prefetchable->prefetch_samples(get_indices) : nullptr;
}

}  // namespace headrace
