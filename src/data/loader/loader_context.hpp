#pragma once

#include "data/loader/decoded_cache.hpp"
#include "data/loader/loader_options.hpp"
#include "data/loader/shard_prefetcher.hpp"
#include "data/loader/width_bucketing.hpp"
#include "data/sources/source.hpp"
#include "data/transforms/transform_context.hpp"
#include "image/codecs/decoder.hpp"

namespace headrace {

/// The state that all threads of a loader share.
struct LoaderContext {
  SourcePtr source;
  std::vector<TransformList> views;
  LoaderOptions options;
  Sampler sampler;
  TransformTraits traits;                 ///< The combined traits of all views.
  std::vector<uint64_t> view_substreams;  ///< For each view, the substream of its random numbers.
  int64_t mixed_class_count = 0;          ///< The length of a mixed label, if the first view mixes labels.
  std::unique_ptr<DecodedCache> cache;    ///< Null if the cache is disabled.
  std::shared_ptr<const WidthBucketer> width_bucketer;  ///< Null unless the images are text lines.
  DecodeMode decode_mode = DecodeMode::standard;
  std::optional<ShardPrefetcher> shard_prefetcher;  ///< Set if the source streams its shards.

  /// Returns the number of cache keys per sample: one for each possible decode reduction.
  int get_keys_per_sample() const { return options.use_reduced_decode ? 4 : 1; }
  /// Returns the cache key of a sample's mask. Mask keys come after all image keys.
  int64_t get_mask_key(int64_t index) const { return source->size() * get_keys_per_sample() + index; }
  /// Returns the cache key of the seek index of a sample's file. These come after all mask keys.
  int64_t get_seek_index_key(int64_t index) const { return get_mask_key(source->size()) + index; }
  /// Returns the number of worker threads.
  int resolve_thread_count() const;
};

/// Throws InputError if the options or the transforms are invalid for `source`.
LoaderContext make_loader_context(SourcePtr source, std::vector<TransformList> views, LoaderOptions options);

}  // namespace headrace
