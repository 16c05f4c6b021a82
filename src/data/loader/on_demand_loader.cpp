#include "data/loader/on_demand_loader.hpp"

#include "core/error.hpp"

namespace headrace {

OnDemandLoader::OnDemandLoader(SourcePtr source, std::vector<TransformList> views, LoaderOptions options)
    : context_(make_loader_context(std::move(source), std::move(views), std::move(options))) {
  if (context_.traits.mixes_labels || context_.traits.combines_samples || context_.width_bucketer)
    fail_input("text lines and transforms that combine samples need headrace.Loader");
  context_.decode_mode = DecodeMode::pillow;
  queue_ = std::make_unique<PrefetchQueue>(context_, context_.resolve_thread_count());
}

// A forked child leaks the queue, because it has none of its threads.
OnDemandLoader::~OnDemandLoader() {
  if (is_inherited()) std::ignore = queue_.release();
}

std::unique_ptr<OnDemandLoader::PendingBatch> OnDemandLoader::submit_batch(std::vector<int64_t> indices,
                                                                           int64_t key) {
  if (is_inherited()) fail("the loader belongs to the process that this one was forked from");
  const int64_t sample_count = context_.source->size();
  if (indices.empty() || std::ranges::min(indices) < 0 || std::ranges::max(indices) >= sample_count)
    fail_input("a batch needs one or more indices from 0 to {}", sample_count - 1);
  const BatchSlice slice{.start = {key, 0}, .global_size = std::ssize(indices), .size = std::ssize(indices)};
  PrefetchQueue::EntryPtr entry = queue_->submit_job(slice, std::move(indices));
  return std::make_unique<PendingBatch>(*this, std::move(entry));
}

OnDemandLoader::PendingBatch::~PendingBatch() {
  if (!loader_.is_inherited()) loader_.queue_->remove_entry(entry_);
}

std::optional<Batch> OnDemandLoader::PendingBatch::try_get_batch(std::chrono::milliseconds timeout) {
  if (loader_.is_inherited()) fail("the batch belongs to the process that this one was forked from");
  const std::shared_ptr<BatchJob> job = loader_.queue_->wait_for_entry(*entry_, timeout);
  if (!job) return {};
  std::vector<SkippedSample> skipped_samples;
  return job->release_batch(skipped_samples);
}

}  // namespace headrace
