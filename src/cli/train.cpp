#include "cli/recipe_job.hpp"
#include "core/error.hpp"
#include "core/url.hpp"
#include "distributed/launch/failure.hpp"
#include "distributed/launch/signals.hpp"
#include "train/checkpoint/hf_hub.hpp"
#include "train/config/auto_batch_size.hpp"
#include "train/config/image_size.hpp"
#include "train/config/recipe_completion.hpp"
#include "train/config/recipe_loader.hpp"
#include "train/logging/metrics_json.hpp"
#include "train/logging/remote_run.hpp"
#include "train/trainer.hpp"

namespace headrace {
namespace {

// Under an external launcher, only rank 0 accesses the run directory.
bool has_run_directory() {
  const auto rank_info = read_rank_info_from_environment();
  return !rank_info || rank_info->rank == 0;
}

class TrainJob : public RecipeJob {
 public:
  TrainJob(const TrainArguments& arguments, const CommonArguments& common_arguments)
      : RecipeJob(common_arguments), arguments_(arguments) {}

  void prepare() override {
    if (has_run_directory()) read_resumed_run();
    data_ = open_datasets(recipe_->data, resumed_data_options_);
    if (const int64_t sample_count = data_.train->size();
        sample_count < recipe_->global_batch_size && !recipe_->is_batch_size_auto) {
      fail_input("global_batch_size is {}, but data.train has {} samples; use {} or less",
                 recipe_->global_batch_size, sample_count, sample_count);
    }
    install_stop_signal_handlers();
    // Training must continue if the reader of its progress output exits.
    std::signal(SIGPIPE, SIG_IGN);
  }

 private:
  ConfigNode read_recipe() override {
    user_recipe_ = load_recipe(arguments_.recipe, common_.overrides);
    if (is_url(arguments_.output_directory) && has_run_directory())
      remote_run_ = std::make_shared<RemoteRun>(arguments_.output_directory, arguments_.resume);
    return user_recipe_;
  }

  OutputOptions get_output_options() const {
    return {remote_run_ ? remote_run_->local_directory() : std::filesystem::path(arguments_.output_directory),
            std::filesystem::path(arguments_.recipe).stem(), arguments_.resume, arguments_.event_socket,
            remote_run_};
  }

  /// Returns the run's directory or URL, for messages.
  std::filesystem::path get_run_location(const Trainer& trainer) const {
    return remote_run_ ? std::filesystem::path(remote_run_->url()) : trainer.run_directory();
  }

  std::filesystem::path find_resumed_checkpoint_directory() const override {
    const std::filesystem::path directory = find_run_directory(get_output_options());
    return arguments_.resume && !directory.empty() ? directory / "checkpoints" : std::filesystem::path();
  }

  // Reads what the resumed run recorded, unless training starts from the beginning.
  void read_resumed_run() {
    const std::filesystem::path directory = find_resumed_checkpoint_directory();
    const std::filesystem::path path = directory / last_checkpoint_name;
    if (directory.empty() || !exists(path)) return;
    const MappedCheckpoint file(path);
    const Checkpoint& checkpoint = file.contents;
    // A run at step 0 restarts if its options change, unless its weights file no longer exists.
    const std::string weights = recipe_->engine.weights;
    const bool is_weights_file_missing =
        !weights.empty() && !parse_hub_repository(weights) && !std::filesystem::exists(weights);
    if (checkpoint.state.step == 0 && !is_weights_file_missing) return;
    resumed_recipe_ = checkpoint.recipe;
    resumed_data_options_ = checkpoint.state.dataset_metadata.inferred_options;
  }

  void finalize_recipe(const RankContext& rank) override {
    if (!rank.is_main_rank()) resumed_recipe_ = {};
    // Under torchrun or Slurm, only rank 0 has read the checkpoint.
    const std::string stored_options = rank.process_group.broadcast(resumed_data_options_);
    if (!stored_options.empty() && stored_options != data_.metadata.inferred_options)
      data_ = open_datasets(recipe_->data, stored_options);
    if (stored_options.empty() && rank.is_main_rank()) reject_unlearnable_data(recipe_->data, data_);
    if (const std::string message = describe_inferred_options(data_.metadata); !message.empty())
      console_->print_line(message);
    DatasetMetadata& metadata = data_.metadata;
    const int channel_count =
        metadata.view_channel_count > 0 ? metadata.view_channel_count : metadata.channel_count;
    auto [node, messages] = complete_recipe(user_recipe_, *recipe_, resumed_recipe_, *data_.train,
                                            channel_count, rank.process_group);
    rank.report_progress();
    if (replace_unused_views(node, recipe_->data, *data_.train))
      messages.emplace_back("data.train has its own transforms, so data.views is not used");
    const std::optional<int> measured_size = find_output_size(recipe_->data.views);
    recipe_.emplace(node);
    // The views may have been measured at another size, or with a normalization for a different number of
    // channels.
    if (metadata.view_channel_count == 0 || find_output_size(recipe_->data.views) != measured_size)
      measure_view_shape(data_.train, recipe_->data, metadata);
    for (const std::string& message : messages) console_->print_line(message);
  }

  int64_t choose_batch_size(const RankContext& rank) override {
    const int64_t recorded_batch_size =
        resumed_recipe_.kind != ConfigNode::Kind::null ? Recipe(resumed_recipe_).global_batch_size : 0;
    const auto resumed_batch_size = static_cast<int64_t>(
        rank.process_group.all_reduce({static_cast<double>(recorded_batch_size)}).front());
    const int64_t batch_size =
        resumed_batch_size > 0 ? resumed_batch_size : choose_global_batch_size(*recipe_, data_, rank);
    console_->print_line(fmt::format("global_batch_size: auto is {}", batch_size));
    return batch_size;
  }

  int run_session(Session& session) override {
    Trainer& trainer = trainer_.emplace(session, get_output_options(), *console_, command_timer_);
    print_start_summary(session, trainer);
    const RunResult result = trainer.run();
    if (session.rank().is_main_rank()) print_final_summary(trainer, result);
    return result.exit_status;
  }

  void print_start_summary(Session& session, const Trainer& trainer) {
    const int process_count = session.rank().process_group.size();
    console_->print_line(fmt::format("{}: {} samples, {} epochs of {} batches, on {} {}",
                                     get_run_location(trainer).string(), data_.train->size(),
                                     recipe_->epoch_count, session.get_batches_per_epoch(), process_count,
                                     process_count == 1 ? "process" : "processes"));
    print_model_summary(session, trainer);
    for (const SourcePtr& source : {data_.train, data_.val}) {
      if (source && session.rank().is_main_rank()) console_->print_warnings(source->get_warnings());
    }
    if (recipe_->data.limit)
      console_->print_line(fmt::format("data.limit={} restricts training to a subset", *recipe_->data.limit));
    if (!data_.val)
      console_->print_line(
          "no validation set, since data.val is not set; data.val_fraction=0.1 holds one out");
    if (is_held_out(recipe_->data, data_.metadata.split_names)) {
      console_->print_line(fmt::format("validation: {} samples of data.train, by data.val_fraction={}",
                                       data_.val->size(), recipe_->data.val_fraction));
    }
    if (trainer.state().step > 0)
      console_->print_line(fmt::format("resuming after step {}", trainer.state().step));
  }

  void print_model_summary(Session& session, const Trainer& trainer) {
    ConfigNode description = session.model().get_description();
    const std::string& trainable_count = description["trainable_parameters"].text;
    console_->print_line(fmt::format("model: {} parameters{}, on {} in {}", description["parameters"].text,
                                     trainable_count != description["parameters"].text
                                         ? fmt::format(" ({} trainable)", trainable_count)
                                         : "",
                                     description["device"].text, description["precision"].text));
    if (!trainer.get_weights_summary().empty()) {
      console_->print_line("weights: " + trainer.get_weights_summary());
    } else if (recipe_->engine.get_initial_weights().empty() && !has_custom_network(recipe_->resolved)) {
      console_->print_line("weights: random, since backbone.weights is not set");
    }
    const OptimizerSpec& optimizer = recipe_->engine.optimizer;
    const int64_t update_size =
        recipe_->global_batch_size * recipe_->engine.update_options.accumulation_step_count;
    console_->print_line(
        fmt::format("peak learning rate: {:.3g}, from optimizer.lr={} for updates of {} samples",
                    optimizer.learning_rate * optimizer.compute_lr_scale(update_size),
                    optimizer.learning_rate, update_size));
  }

  void print_final_summary(const Trainer& trainer, const RunResult& result) {
    const TrainerState& state = trainer.state();
    if (common_.print_json) {
      const std::string best_file_name =
          state.best_checkpoints.empty() ? "" : state.best_checkpoints.front().file_name;
      fmt::print("{}\n", dump_json({{"run", std::filesystem::absolute(trainer.run_directory()).string()},
                                    {"state", result.state},
                                    {"step", state.step},
                                    {"best_epoch", state.monitor.best_epoch},
                                    {"best_checkpoint", best_file_name},
                                    {"metrics", make_metrics_json(state.latest_metrics)}}));
    }
    if (result.state == "failed") return Failure{result.exit_status, result.reason}.print();

    console_->print_line(fmt::format(
        "{}{}{} at step {}, after {}{}", result.state, result.reason.empty() ? "" : " ", result.reason,
        state.step, format_duration(state.elapsed_seconds + state.epoch_times.get_total_seconds()),
        result.state == "stopped" ? "; continue with --resume" : ""));
    const std::string& metric_name = state.monitor.metric_name;
    const auto initial_value = find_metric(state.initial_metrics, metric_name);
    if (const auto final_value = find_metric(state.latest_metrics, metric_name);
        initial_value && final_value) {
      const MetricUnit unit = get_metric_spec(recipe_->engine.task.metric_specs, metric_name).unit;
      console_->print_line(fmt::format("{}: {} before training, {} after", metric_name,
                                       format_metric(unit, *initial_value),
                                       format_metric(unit, *final_value)));
    }
    if (!state.best_checkpoints.empty()) {
      console_->print_line(
          "best checkpoint: " +
          (get_run_location(trainer) / "checkpoints" / state.best_checkpoints.front().file_name).string());
    }
    console_->print_line(fmt::format("report: {}", (get_run_location(trainer) / "report.html").string()));
  }

  const TrainArguments& arguments_;
  std::shared_ptr<const RemoteRun> remote_run_;  ///< Null on the other ranks of an external launcher.
  ConfigNode user_recipe_;
  ConfigNode resumed_recipe_;         ///< Null on all ranks but rank 0.
  std::string resumed_data_options_;  ///< The resumed run's `DatasetMetadata::inferred_options`.
  Timer command_timer_;
  std::optional<Trainer> trainer_;
};

}  // namespace

int run_train_command(const TrainArguments& arguments, const CommonArguments& common_arguments) {
  TrainJob job(arguments, common_arguments);
  return run_job(job, common_arguments.process_count);
}

}  // namespace headrace
