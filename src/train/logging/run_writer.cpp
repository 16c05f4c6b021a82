#include "train/logging/run_writer.hpp"

#include <nlohmann/json.hpp>

#include "core/error.hpp"
#include "core/json.hpp"
#include "train/checkpoint/stored_code.hpp"
#include "train/logging/remote_run.hpp"
#include "train/report/html_report.hpp"

namespace headrace {
namespace {

// The report reads the entire logs, so it is not rewritten after every short epoch.
constexpr double report_interval_seconds = 60;
// A chart shows at most this many points.
constexpr int64_t max_step_line_count = 500;

}  // namespace

RunWriter::RunWriter(const OutputOptions& options, const Recipe& recipe)
    : recipe_(recipe),
      recorded_recipe_(redirect_to_stored_code(recipe.resolved, "checkpoints")),
      run_directory_(options),
      remote_run_(options.remote_run),
      callback_channel_(options.event_socket, run_directory_.path()) {}

void RunWriter::start_run(const TrainerState& state, const ConfigNode& environment_info) {
  environment_info_ = environment_info;
  run_directory_.write_status(make_status(state, "running", ""));
  std::filesystem::create_directories(run_directory_.get_checkpoint_directory());
  for (const auto& entry : std::filesystem::directory_iterator(run_directory_.get_checkpoint_directory())) {
    if (entry.path().string().ends_with(".safetensors.partial")) std::filesystem::remove(entry.path());
  }
  store_code(recipe_.resolved, run_directory_.get_checkpoint_directory(), /*is_new_run=*/state.step == 0);
  ConfigNode recipe_record = recorded_recipe_;
  recipe_record["about"] = environment_info;
  write_file(get_path() / "recipe.yaml", to_yaml(recipe_record));
  metrics_logger_.emplace(get_path(), state);
  const CallbackChannel::Event event{"start", state.step, state.completed_epoch_count, state.latest_metrics};
  callback_channel_.send_event(event);
  if (recipe_.wandb_options_json.empty()) return;
  wandb_channel_.emplace(wandb_process_.emplace("_wandb", recipe_.wandb_options_json, "wandb").socket(),
                         get_path());
  if (!wandb_channel_->send_event(event))
    fail("wandb did not start, for the reason above; fix that, or set wandb=null");
}

void RunWriter::send_event(const CallbackChannel::Event& event) {
  callback_channel_.send_event(event);
  if (wandb_channel_) wandb_channel_->send_event(event);
}

void RunWriter::log_step(const TrainerState& state, const Metrics& metrics) {
  metrics_logger_->log_step(metrics);
  send_event({"step", state.step, state.completed_epoch_count + 1, metrics});
}

void RunWriter::log_epoch(const TrainerState& state, const EvaluationReport& evaluation) {
  wait_for_pending_save();
  evaluation_ = evaluation;
  metrics_logger_->log_epoch(state.latest_metrics);
  send_event({"epoch", state.step, state.completed_epoch_count, state.latest_metrics});
}

void RunWriter::wait_for_pending_save() {
  if (pending_save_.valid()) send_event(pending_save_.get());
}

void RunWriter::save_checkpoint_async(const TrainerState& state, std::vector<NamedTensor> tensors,
                                      CheckpointActions actions) {
  wait_for_pending_save();
  const bool should_write_report =
      state.completed_epoch_count == 1 || report_timer_.get_elapsed_seconds() >= report_interval_seconds;
  if (should_write_report) report_timer_.restart_timer();
  auto write_files = [this, should_write_report](const Checkpoint& checkpoint,
                                                 const CheckpointActions& file_actions) {
    metrics_logger_->sync();
    file_actions.apply_actions(run_directory_, checkpoint);
    const RunStatus current_status = make_status(checkpoint.state, "running", "");
    run_directory_.write_status(current_status);
    if (should_write_report) write_report(checkpoint.state, current_status);
    if (remote_run_) remote_run_->upload_changes();
    CallbackChannel::Event event{"checkpoint", current_status.step, current_status.epoch,
                                 checkpoint.state.latest_metrics};
    event.files.emplace_back(last_checkpoint_name);
    event.files.insert(event.files.end(), file_actions.files_to_write.begin(),
                       file_actions.files_to_write.end());
    for (std::filesystem::path& file : event.files) file = "checkpoints" / file;
    return event;
  };
  // The thread releases the tensors when it finishes, so that their memory is free between saves.
  pending_save_ = std::async(std::launch::async,
                             [write_files, actions = std::move(actions),
                              snapshot = Checkpoint{recorded_recipe_, state, std::move(tensors)}]() mutable {
                               return write_files(std::exchange(snapshot, {}), actions);
                             });
}

void RunWriter::poll_pending_save() {
  if (pending_save_.valid() && pending_save_.wait_for(std::chrono::seconds(0)) == std::future_status::ready)
    wait_for_pending_save();
}

void RunWriter::finish_run(const TrainerState& state, const std::string& outcome, const std::string& reason,
                           EvaluationReport evaluation) {
  wait_for_pending_save();
  evaluation_ = std::move(evaluation);
  const RunStatus final_status = make_status(state, outcome, reason);
  write_report(state, final_status);
  if (callback_channel_.is_enabled() || wandb_channel_) write_sample_files();
  run_directory_.write_status(final_status);
  if (remote_run_) remote_run_->upload_changes();
  wandb_channel_.reset();
  wandb_process_.reset();
}

void RunWriter::write_sample_files() const {
  const std::filesystem::path directory = run_directory_.get_verified_path() / "samples";
  std::filesystem::create_directories(directory);
  nlohmann::ordered_json index = nlohmann::ordered_json::object();
  for (const auto& [group, predictions] : {std::pair{"worst_errors", &evaluation_.worst_predictions},
                                           {"predictions", &evaluation_.random_predictions}}) {
    for (const SamplePrediction& prediction : *predictions) {
      for (const std::string& jpeg : prediction.jpeg_images) {
        const std::string file_name = fmt::format("{}-{:02}.jpg", group, index[group].size());
        write_file(directory / file_name, jpeg);
        const std::string content =
            prediction.jpeg_images.size() == 1
                ? fmt::format("predicted {}, true {}", prediction.predicted, prediction.expected)
            : &jpeg == &prediction.jpeg_images.front() ? "prediction"
                                                       : "ground truth";
        index[group][file_name] = fmt::format("{}: {}", prediction.name, content);
      }
    }
  }
  write_file(directory / "captions.json", dump_json(index));
}

RunStatus RunWriter::make_status(const TrainerState& state, const std::string& outcome,
                                 const std::string& reason) const {
  return {.format_version = run_format_version,
          .state = outcome,
          .reason = reason,
          .epoch = state.completed_epoch_count,
          .epoch_count = recipe_.epoch_count,
          .step = state.step,
          .elapsed_seconds = state.elapsed_seconds + state.epoch_times.get_total_seconds(),
          .metric_name = state.monitor.metric_name,
          .best_value = state.monitor.best_value,
          .best_epoch = state.monitor.best_epoch};
}

void RunWriter::write_report(const TrainerState& state, const RunStatus& status) const {
  write_file(
      run_directory_.get_verified_path() / "report.html",
      render_report({.title = std::filesystem::canonical(get_path()).filename(),
                     .status = status,
                     .recipe = recorded_recipe_,
                     .environment_info = environment_info_,
                     .class_names = state.dataset_metadata.class_names,
                     .metric_specs = recipe_.engine.task.metric_specs,
                     .initial_metrics = state.initial_metrics,
                     .epoch_metrics = read_metrics_log(get_path() / "metrics.jsonl"),
                     .step_metrics = read_downsampled_log(get_path() / "steps.jsonl", max_step_line_count),
                     .evaluation = evaluation_}));
}

}  // namespace headrace
