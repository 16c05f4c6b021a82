#pragma once

#include <chrono>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "data/loader/batch.hpp"
#include "data/loader/loader_options.hpp"
#include "data/loader/sampler.hpp"
#include "data/sources/source.hpp"
#include "data/transforms/registry.hpp"

namespace headrace {

/// Produces batches on worker threads. A batch is a pure function of the options and its cursor.
///
///     for (Cursor cursor{epoch, 0}; cursor.epoch == epoch;) {
///       Batch batch = loader.get_batch(cursor);
///       cursor = batch.slice.next;
///     }
///
/// All methods are thread-safe. They may also be called in a forked child process, which starts new worker
/// threads. The child cannot use a GPU if its parent has used one.
class Loader {
 public:
  /// Throws InputError if the options or the transforms are invalid for `source`.
  Loader(SourcePtr source, std::vector<TransformList> views, LoaderOptions options);
  Loader(const Loader&) = delete;
  Loader& operator=(const Loader&) = delete;
  ~Loader();

  const Sampler& get_sampler() const;
  const Source& get_source() const;

  /// Waits for the batch at `cursor` and returns it. The workers prefetch the following batches, also across
  /// epoch boundaries. If `cursor` does not follow the previous batch, the prefetched batches are discarded.
  /// A corrupt sample throws InputError, and the loader remains usable.
  Batch get_batch(Cursor cursor);
  /// Works like `get_batch`, but returns nullopt after `timeout`. Call it again to continue waiting.
  std::optional<Batch> try_get_batch(Cursor cursor, std::chrono::milliseconds timeout);

  /// Returns the random choices for the sample at `cursor` as JSON: its index and name and, for each view,
  /// the list of applied transforms with their sampled parameters.
  std::string explain(Cursor cursor) const;

  /// Returns the corrupt samples that were replaced in the batches returned so far, sorted by index.
  std::vector<SkippedSample> get_skipped_samples() const;
  /// Returns the total size of the host cache and the device cache.
  int64_t get_cached_bytes() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace headrace
