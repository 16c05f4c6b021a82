#include "data/loader/loader.hpp"

#include <unistd.h>

#include <map>

#include "core/error.hpp"
#include "data/loader/collated_queue.hpp"
#include "data/loader/explain.hpp"
#include "data/loader/prefetch_queue.hpp"

namespace headrace {
namespace {

// The per-process state of a loader. Neither threads nor locked mutexes survive a fork.
struct ProcessState {
  const pid_t process_id = getpid();
  std::timed_mutex consumer_mutex;
  std::unique_ptr<CollatedQueue> collated_queue;  // Replaces `prefetch_queue` for a CollatedDataset.
  std::unique_ptr<PrefetchQueue> prefetch_queue;
  std::atomic<const Executor*> executor = nullptr;  // Owned by `prefetch_queue`.
  std::mutex skipped_mutex;
  std::map<int64_t, std::string> skip_reasons;
};

}  // namespace

struct Loader::State {
  explicit State(LoaderContext loader_context) : context(std::move(loader_context)) {}
  State(const State&) = delete;
  State& operator=(const State&) = delete;
  ~State() {
    if (current_process_state.load()->process_id == getpid()) delete current_process_state.load();
  }

  // A forked child leaks its parent's state, because it can neither use nor destroy it.
  ProcessState& get_process_state() {
    ProcessState* existing_state = current_process_state;
    if (existing_state->process_id == getpid()) return *existing_state;
    auto* new_state = new ProcessState;
    if (!current_process_state.compare_exchange_strong(existing_state, new_state)) delete new_state;
    return *current_process_state;
  }

  void record_skipped_samples(const std::vector<SkippedSample>& skipped_samples) {
    ProcessState& process_state = get_process_state();
    const std::lock_guard lock(process_state.skipped_mutex);
    for (const auto& [index, reason] : skipped_samples) process_state.skip_reasons.emplace(index, reason);
    const int64_t sample_count = context.source->size();
    if (static_cast<double>(process_state.skip_reasons.size()) <=
        std::max(1.0, context.options.max_skipped_fraction * static_cast<double>(sample_count)))
      return;
    fail_input(
        "{} of {} samples are corrupt, which exceeds the max_skipped fraction of {}; repair them or "
        "increase max_skipped. First error: {}",
        process_state.skip_reasons.size(), sample_count, context.options.max_skipped_fraction,
        process_state.skip_reasons.begin()->second);
  }

  const LoaderContext context;
  std::atomic<ProcessState*> current_process_state = new ProcessState;
};

Loader::Loader(SourcePtr source, std::vector<TransformList> views, LoaderOptions options)
    : state_(std::make_unique<State>(
          make_loader_context(std::move(source), std::move(views), std::move(options)))) {}

Loader::~Loader() = default;

const Sampler& Loader::get_sampler() const { return state_->context.sampler; }

const Source& Loader::get_source() const { return *state_->context.source; }

Batch Loader::get_batch(Cursor cursor) {
  for (;;) {
    if (auto batch = try_get_batch(cursor, std::chrono::hours(1))) return *std::move(batch);
  }
}

std::optional<Batch> Loader::try_get_batch(Cursor cursor, std::chrono::milliseconds timeout) {
  ProcessState& process_state = state_->get_process_state();
  const std::unique_lock consumer_lock(process_state.consumer_mutex,
                                       std::chrono::system_clock::now() + timeout);
  if (!consumer_lock) return {};
  if (const LoaderContext& context = state_->context; context.source->get_collated_dataset() != nullptr) {
    if (!process_state.collated_queue)
      process_state.collated_queue =
          std::make_unique<CollatedQueue>(*context.source, context.sampler, context.options);
    return process_state.collated_queue->get_batch(cursor);
  }
  if (!process_state.prefetch_queue) {
    process_state.prefetch_queue =
        std::make_unique<PrefetchQueue>(state_->context, state_->context.resolve_thread_count());
    process_state.executor = &process_state.prefetch_queue->executor();
  }
  const std::shared_ptr<BatchJob> job = process_state.prefetch_queue->wait_for_job(cursor, timeout);
  if (!job) return {};
  std::vector<SkippedSample> skipped_samples;
  Batch batch = job->release_batch(skipped_samples);
  if (!skipped_samples.empty()) state_->record_skipped_samples(skipped_samples);
  return batch;
}

std::string Loader::explain(Cursor cursor) const { return explain_sample(state_->context, cursor); }

std::vector<SkippedSample> Loader::get_skipped_samples() const {
  ProcessState& process_state = state_->get_process_state();
  const std::lock_guard lock(process_state.skipped_mutex);
  std::vector<SkippedSample> samples;
  samples.reserve(process_state.skip_reasons.size());
  for (const auto& [index, reason] : process_state.skip_reasons) samples.push_back({index, reason});
  return samples;
}

int64_t Loader::get_cached_bytes() const {
  const Executor* executor = state_->get_process_state().executor;
  return (state_->context.cache ? state_->context.cache->used_bytes() : 0) +
         (executor != nullptr ? executor->get_cached_bytes() : 0);
}

}  // namespace headrace
