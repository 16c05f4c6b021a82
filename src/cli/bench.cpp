#include <cmath>

#include "cli/recipe_job.hpp"
#include "core/error.hpp"
#include "data/sources/registry.hpp"
#include "train/config/auto_batch_size.hpp"
#include "train/config/channel_adaptation.hpp"
#include "train/config/recipe_completion.hpp"
#include "train/config/recipe_loader.hpp"
#include "train/logging/metrics_json.hpp"

namespace headrace {
namespace {

// These counts let the prefetch queue reach its steady state, and a GPU autotune and capture the step.
constexpr int64_t cpu_warmup_steps = 3;
constexpr int64_t gpu_warmup_steps = 12;

class BenchJob : public RecipeJob {
 public:
  BenchJob(const BenchArguments& arguments, const CommonArguments& common_arguments)
      : RecipeJob(common_arguments), arguments_(arguments) {}

  void prepare() override {
    data_.train = open_training_set(recipe_->data);
    // Samples are repeated, so that a few images suffice to time a large batch.
    if (const int64_t sample_count = data_.train->size(); sample_count < recipe_->global_batch_size) {
      std::vector<int64_t> indices(recipe_->global_batch_size);
      for (int64_t i = 0; i < std::ssize(indices); ++i) indices[i] = i % sample_count;
      data_.train = make_subset(data_.train, std::move(indices));
    }
    data_.metadata = collect_dataset_metadata(data_.train);
    // The views are adapted as in `train`, which prints the changes.
    adapt_views_to_channels(recipe_node_, recipe_->data, data_.metadata.channel_count);
    replace_unused_views(recipe_node_, recipe_->data, *data_.train);
    recipe_.emplace(recipe_node_);
    measure_view_shape(data_.train, recipe_->data, data_.metadata);
  }

 private:
  ConfigNode read_recipe() override {
    return recipe_node_ = load_recipe(arguments_.recipe, common_.overrides);
  }

  int64_t choose_batch_size(const RankContext& rank) override {
    return choose_global_batch_size(*recipe_, data_, rank);
  }

  int run_session(Session& session) override {
    Metrics throughputs;
    for (const std::string& stage : arguments_.stages)
      throughputs.emplace_back(stage, measure_throughput(session, stage));
    console_->clear_progress();
    if (session.rank().is_main_rank()) print_results(session, throughputs);
    return 0;
  }

  // Returns the throughput of `stage` in samples per second, over all ranks.
  double measure_throughput(Session& session, const std::string& stage) {
    double wait_seconds = 0;
    const auto load_next_batch = [&] {
      const Timer timer;
      Batch batch = session.get_training_loader().get_batch(cursor_);
      wait_seconds += timer.get_elapsed_seconds();
      cursor_ = batch.slice.next;
      return batch;
    };
    const Batch fixed_batch = load_next_batch();
    // Runs at least `min_count` batches, and continues until `duration_seconds` have elapsed on any rank or
    // `max_count` batches are done. Returns samples per second.
    const auto run_batches = [&](int64_t min_count, int64_t max_count, double duration_seconds,
                                 std::string_view detail) {
      const Timer timer;
      int64_t batch_count = 0;
      wait_seconds = 0;
      for (bool is_time_elapsed = false;
           batch_count < min_count || (!is_time_elapsed && batch_count < max_count); ++batch_count) {
        const Batch batch = stage == "model" ? fixed_batch : load_next_batch();
        if (stage != "loader") session.get_engine().step(batch);
        session.rank().report_progress();
        console_->show_progress(stage, static_cast<int64_t>(timer.get_elapsed_seconds()),
                                static_cast<int64_t>(duration_seconds), detail);
        is_time_elapsed =
            session.rank()
                .process_group.all_reduce({timer.get_elapsed_seconds() >= duration_seconds ? 1.0 : 0.0})
                .front() > 0;
      }
      session.model().synchronize();
      if (stage == "step") loader_wait_fraction_ = wait_seconds / timer.get_elapsed_seconds();
      return static_cast<double>(batch_count * recipe_->global_batch_size) / timer.get_elapsed_seconds();
    };
    // The loader's warm-up also fills the cache, if an epoch is short.
    run_batches(session.model().run_info().device.is_cuda() ? gpu_warmup_steps : cpu_warmup_steps,
                stage == "loader" ? session.get_batches_per_epoch() : 0, arguments_.stage_seconds,
                "warming up");
    return run_batches(1, INT64_MAX, arguments_.stage_seconds, "timing");
  }

  void print_results(Session& session, const Metrics& throughputs) const {
    const auto loader_throughput = find_metric(throughputs, "loader");
    const auto model_throughput = find_metric(throughputs, "model");
    const std::string bottleneck = !loader_throughput || !model_throughput  ? ""
                                   : *loader_throughput < *model_throughput ? "loader"
                                                                            : "model";
    const double cached_mb =
        static_cast<double>(session.get_training_loader().get_cached_bytes()) / (1 << 20);
    if (common_.print_json) {
      using nlohmann::ordered_json;
      fmt::print(
          "{}\n",
          dump_json({{"samples_per_second", make_metrics_json(throughputs)},
                     {"limit", bottleneck.empty() ? ordered_json() : ordered_json(bottleneck)},
                     {"loader_wait", loader_wait_fraction_
                                         ? ordered_json(std::round(*loader_wait_fraction_ * 1000) / 1000)
                                         : ordered_json()},
                     {"global_batch_size", recipe_->global_batch_size},
                     {"processes", session.rank().process_group.size()},
                     {"loader_threads", session.get_loader_thread_count()},
                     {"cached_mb", std::round(cached_mb * 10) / 10}}));
      return;
    }
    for (const auto& [stage, throughput] : throughputs) {
      fmt::print("{:<7}{:>10.0f} samples/s  {}\n", stage, throughput,
                 stage == "loader"  ? fmt::format("loader only, on {} x {} threads, with {:.0f} MB cached",
                                                  session.rank().process_group.size(),
                                                  session.get_loader_thread_count(), cached_mb)
                 : stage == "model" ? "model only, on one repeated batch"
                                    : fmt::format("end to end, waiting for the loader {:.0f}% of the time",
                                                  100 * *loader_wait_fraction_));
    }
    if (bottleneck == "model")
      fmt::print("The model is the bottleneck: the loader is {:.1f}x as fast.\n",
                 *loader_throughput / *model_throughput);
    if (bottleneck == "loader") {
      fmt::print(
          "The loader is the bottleneck: the model is {:.1f}x as fast. More cores, `headrace pack` or "
          "data.cache_mb would help.\n",
          *model_throughput / *loader_throughput);
    }
  }

  const BenchArguments& arguments_;
  ConfigNode recipe_node_;
  Cursor cursor_;
  /// The fraction of the step time that this rank waited for the loader.
  std::optional<double> loader_wait_fraction_;
};

}  // namespace

int run_bench_command(const BenchArguments& arguments, const CommonArguments& common_arguments) {
  BenchJob job(arguments, common_arguments);
  return run_job(job, common_arguments.process_count);
}

}  // namespace headrace
