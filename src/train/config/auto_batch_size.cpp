#include "train/config/auto_batch_size.hpp"

#include <algorithm>
#include <bit>

namespace headrace {
namespace {

// These sizes are per process. Batch norm needs two samples, and throughput gains little beyond the maxima.
constexpr int64_t min_batch_size = 2;
constexpr int64_t max_cpu_batch_size = 64;
constexpr int64_t max_gpu_batch_size = 1024;
constexpr int64_t min_batches_per_epoch = 16;
// A small dataset gets fewer batches instead of smaller ones, whose statistics are too noisy.
constexpr int64_t min_stable_batch_size = 16;
// The remainder is for the loader, evaluation, cuDNN's workspaces, and batches wider than the trial batch.
constexpr double max_memory_fraction = 0.6;

/// Runs one eager step in this process only, and returns its GPU memory usage.
GpuMemory measure_step_memory(const Recipe& recipe, const Datasets& data, const RankContext& rank,
                              int64_t batch_size) {
  ConfigNode node = recipe.resolved;
  node["global_batch_size"] = ConfigNode::make_scalar(std::to_string(batch_size));
  // Autotuning would count the workspaces of algorithms that it only tries.
  apply_override(node, "cuda.autotune=false");
  apply_override(node, "cuda.backend=auto");
  apply_override(node, "data.cache=false");
  const Recipe trial_recipe(node);
  const RankContext single_rank{.rank_info = rank.rank_info};
  Session session(trial_recipe, data, single_rank);
  session.get_engine().step(session.get_training_loader().get_batch({}));
  session.model().synchronize();
  return session.model().get_gpu_memory();
}

int64_t find_max_gpu_batch_size(const Recipe& recipe, const Datasets& data, const RankContext& rank,
                                int64_t max_batch_size) {
  const int gpu_count = recipe.engine.get_gpu_count();
  const int ranks_per_gpu = (rank.rank_info.local_world_size + gpu_count - 1) / gpu_count;
  int64_t batch_size = min_batch_size;
  for (double previous_peak_bytes = 0; batch_size < max_batch_size; batch_size *= 2) {
    const GpuMemory memory = measure_step_memory(recipe, data, rank, batch_size);
    rank.report_progress();
    // Doubling the batch again adds twice as much memory as the last doubling did.
    const auto peak_bytes = static_cast<double>(memory.peak_bytes);
    const double next_peak_bytes = batch_size == min_batch_size
                                       ? 2 * peak_bytes
                                       : peak_bytes + 2 * std::max(peak_bytes - previous_peak_bytes, 0.0);
    const bool fits_in_memory =
        next_peak_bytes * ranks_per_gpu <= max_memory_fraction * static_cast<double>(memory.usable_bytes);
    if (rank.process_group.all_reduce({fits_in_memory ? 0.0 : 1.0}).front() > 0) break;
    previous_peak_bytes = peak_bytes;
  }
  return batch_size;
}

}  // namespace

int64_t choose_global_batch_size(const Recipe& recipe, const Datasets& data, const RankContext& rank) {
  const int64_t world_size = rank.process_group.size();
  const int64_t sample_count = data.train->size();
  const int64_t dataset_batch_size =
      std::max(sample_count / min_batches_per_epoch, std::min(min_stable_batch_size, sample_count / 2));
  const auto max_dataset_batch_size = static_cast<int64_t>(
      std::bit_floor<uint64_t>(std::max(dataset_batch_size / world_size, min_batch_size)));
  const int64_t batch_size =
      recipe.engine.get_gpu_count() > 0
          ? find_max_gpu_batch_size(recipe, data, rank, std::min(max_dataset_batch_size, max_gpu_batch_size))
          : std::min(max_dataset_batch_size, max_cpu_batch_size);
  return std::min(batch_size * world_size, sample_count);
}

}  // namespace headrace
