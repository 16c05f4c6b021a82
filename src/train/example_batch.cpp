#include "train/example_batch.hpp"

#include <algorithm>
#include <numeric>

#include "core/error.hpp"
#include "core/random.hpp"
#include "data/external/collated_dataset.hpp"
#include "image/array_pool.hpp"

namespace headrace {
namespace {

// With `on_error: skip`, the following samples replace those of a batch with a corrupt one.
constexpr int max_attempt_count = 8;

std::pair<Batch, std::vector<int64_t>> load_collated_batch(const Source& source,
                                                           const std::vector<int64_t>& indices) {
  BatchRequest request;
  const Array index_array = make_zero_array(DType::int64, {std::ssize(indices)});
  std::ranges::copy(indices, index_array.get_data<int64_t>());
  for (const int64_t index : indices) {
    request.indices.push_back(source.get_dataset_index(index));
    request.seeds.push_back(mix_bits(index + 1));
  }
  Batch batch = source.get_collated_dataset()->load_batch(request);
  batch.slice = {.global_size = std::ssize(indices), .size = std::ssize(indices)};
  batch.indices = index_array;
  std::vector<int64_t> rows(indices.size());
  std::iota(rows.begin(), rows.end(), 0);
  return {std::move(batch), std::move(rows)};
}

std::pair<Batch, std::vector<int64_t>> load_native_batch(const SourcePtr& source, const DataConfig& config,
                                                         const std::vector<int64_t>& indices,
                                                         LoaderOptions options) {
  std::vector<int64_t> unique_indices;
  std::vector<int64_t> rows;
  for (const int64_t index : indices) {
    rows.push_back(std::ranges::find(unique_indices, index) - unique_indices.begin());
    if (rows.back() == std::ssize(unique_indices)) unique_indices.push_back(index);
  }
  options.sampler = {.batch_size = std::ssize(unique_indices)};
  Loader loader(make_subset(source, unique_indices), make_views(config.views, "data.views"), options);
  Batch batch = loader.get_batch({});
  std::ranges::copy(unique_indices, batch.indices.get_data<int64_t>());
  return {std::move(batch), std::move(rows)};
}

}  // namespace

std::pair<Batch, std::vector<int64_t>> load_example_batch(const SourcePtr& training_set,
                                                          const DataConfig& config,
                                                          const std::vector<int64_t>& indices,
                                                          const LoaderOptions& batch_format) {
  LoaderOptions options = config.loader_options;
  options.device = batch_format.device;
  options.dtype = batch_format.dtype;
  options.layout = batch_format.layout;
  options.ignore_index = get_default_ignore_index(std::max<int64_t>(
      config.source_options.masks.class_count, std::ssize(training_set->get_class_names())));
  options.thread_count = options.prefetch_depth = 1;
  options.cache_bytes = options.device_cache_bytes = 0;
  options.on_error = OnError::raise;
  for (int attempt = 0;; ++attempt) {
    std::vector<int64_t> sample_indices = indices;
    for (int64_t& index : sample_indices)
      index = (index + attempt * std::ssize(indices)) % training_set->size();
    if (training_set->get_collated_dataset() != nullptr)
      return load_collated_batch(*training_set, sample_indices);
    try {
      return load_native_batch(training_set, config, sample_indices, options);
    } catch (const InputError&) {
      if (config.loader_options.on_error == OnError::raise || attempt + 1 == max_attempt_count) throw;
    }
  }
}

}  // namespace headrace
