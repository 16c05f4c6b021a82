#include "train/trainer.hpp"

#include <cmath>

#include "core/error.hpp"
#include "distributed/launch/signals.hpp"
#include "tasks/common/custom_objective.hpp"
#include "train/logging/epoch_metrics.hpp"
#include "train/logging/training_progress.hpp"
#include "train/report/representation_report.hpp"

namespace headrace {
namespace {

// All ranks throw these exceptions at the same step.
struct EvaluationInterrupted : std::exception {};
struct DivergenceError : Error {
  using Error::Error;
};

bool is_multiple(int64_t count, std::optional<int64_t> period) { return period > 0 && count % *period == 0; }

}  // namespace

Trainer::Trainer(Session& session, const OutputOptions& output_options, Console& console, Timer command_timer)
    : session_(session),
      engine_(session.get_engine()),
      recipe_(session.recipe()),
      loader_(session.get_training_loader()),
      console_(console),
      run_writer_(session.rank().is_main_rank() ? std::make_unique<RunWriter>(output_options, recipe_)
                                                : nullptr),
      run_directory_(
          session.rank().process_group.broadcast(run_writer_ ? run_writer_->get_path().string() : "")),
      state_{.dataset_metadata = session.data().metadata},
      checkpoint_manager_(session, run_writer_.get()),
      step_timer_(state_.epoch_times),
      command_timer_(command_timer) {
  checkpoint_manager_.restore_or_initialize(state_, run_directory_, console_);
  if (run_writer_) run_writer_->start_run(state_, session.get_description());
  session.rank().report_progress();
}

RunResult Trainer::run() {
  RunResult result;
  try {
    result = run_training_loop();
  } catch (const DivergenceError& error) {
    result = {"failed", error.what(), 1};
  }
  // After a signal there may be little time left, and a diverged model's predictions are meaningless.
  const bool includes_predictions = result.exit_status == 0 && recipe_.eval_every > 0;
  // A finished run that is resumed rewrites its report, whose details no checkpoint stores.
  if (includes_predictions && result.state == "finished" && evaluation_report_.epoch == 0)
    evaluate("report", state_.completed_epoch_count);
  console_.clear_progress();
  if (!run_writer_) return result;
  if (includes_predictions) add_report_predictions();
  run_writer_->finish_run(state_, result.state, result.reason, evaluation_report_);
  return result;
}

void Trainer::add_report_predictions() {
  evaluation_report_.worst_predictions =
      make_sample_predictions(session_, evaluation_report_.details.worst_samples, state_.latest_metrics);
  for (SamplePrediction& prediction : evaluation_report_.worst_predictions) prediction.is_wrong = true;
  evaluation_report_.random_predictions =
      make_sample_predictions(session_, select_random_samples(session_), state_.latest_metrics);
  if (recipe_.engine.task.reports_embeddings)
    evaluation_report_.representation_html = render_representations(session_);
}

RunResult Trainer::run_training_loop() {
  if (checkpoint_manager_.has_unsaved_changes()) save_checkpoint();
  if (state_.monitor.metric_name.empty()) run_initial_evaluation();
  if (recipe_.engine.task.needs_training_set_pass && !check_stop_conditions())
    run_interruptible_pass("before training", "reading the training set",
                           std::bind_front(&Session::visit_training_set, &session_));
  step_timer_.reset();

  std::optional<RunResult> result;
  while (!(result = check_stop_conditions())) {
    if (state_.is_epoch_end_pending()) {
      finish_epoch();
    } else {
      train_step();
    }
  }
  print_warnings();
  if (checkpoint_manager_.has_unsaved_changes()) save_checkpoint();
  return *result;
}

std::optional<RunResult> Trainer::check_stop_conditions() const {
  if (state_.completed_epoch_count >= recipe_.epoch_count) return RunResult{"finished"};
  if (state_.monitor.should_stop_early(recipe_.monitor)) {
    return RunResult{"finished", fmt::format("early, with no improvement in {} evaluations",
                                             state_.monitor.bad_evaluation_count)};
  }
  if (control_flags_.signal != 0)
    return RunResult{"stopped", "by " + get_signal_name(control_flags_.signal), 128 + control_flags_.signal};
  if (control_flags_.is_time_limit_reached) return RunResult{"stopped", "by max_minutes"};
  if (state_.completed_epoch_count >= recipe_.stop_at_epoch.value_or(INT64_MAX))
    return RunResult{"stopped", "by stop_at_epoch"};
  if (state_.step >= recipe_.max_steps.value_or(INT64_MAX) && !state_.is_epoch_end_pending()) {
    return RunResult{"stopped", "by max_steps"};
  }
  if (control_flags_.is_stop_requested && !state_.is_epoch_end_pending())
    return RunResult{"stopped", "by a callback"};
  return {};
}

void Trainer::run_initial_evaluation() {
  const auto metrics = recipe_.eval_every > 0 ? evaluate("before training", 0) : Metrics();
  if (!metrics) return;
  state_.initial_metrics = *metrics;
  state_.monitor = MetricMonitor::select_metric(
      recipe_.monitor, recipe_.engine.task, *metrics, [&](const std::string& name) {
        CustomObjective* objective = session_.model().custom_objective();
        return objective != nullptr ? objective->find_metric_direction(name) : std::nullopt;
      });
  checkpoint_manager_.mark_unsaved();
  if (run_writer_) run_writer_->metrics_logger().log_initial_metrics(*metrics);
  if (!metrics->empty())
    console_.print_line("before training  " + format_metrics(recipe_.engine.task.metric_specs, *metrics));
}

void Trainer::train_step() {
  const double initial_communication_seconds = session_.model().get_communication_seconds();
  for (bool has_stepped = false; !has_stepped; ++pending_batch_count_) {
    const Batch batch = loader_.get_batch(state_.cursor);
    step_timer_.end_phase(&PhaseTimes::data_seconds);
    session_.rank().report_progress();
    has_stepped = engine_.step(batch);
    step_timer_.end_phase(&PhaseTimes::compute_seconds);
    session_.rank().report_progress();
    state_.cursor = batch.slice.next;
    state_.sample_count += batch.slice.global_size;
  }
  ++state_.step;
  checkpoint_manager_.mark_unsaved();
  if (state_.step % recipe_.log_every == 0) log_step();
  if (state_.is_epoch_end_pending()) collect_losses();
  step_timer_.end_phase(&PhaseTimes::compute_seconds);
  step_timer_.reassign_to_communication(session_.model().get_communication_seconds() -
                                        initial_communication_seconds);
  synchronize_control_flags();
  step_timer_.end_phase(&PhaseTimes::communication_seconds);
  show_training_progress(console_, recipe_, state_, session_.get_batches_per_epoch(), displayed_loss_);

  // After an epoch's last step, the checkpoint is deferred until the evaluation has finished.
  if (state_.is_epoch_end_pending()) return;
  const bool is_periodic =
      control_flags_.is_periodic_save_due || is_multiple(state_.step, recipe_.checkpoint.every_steps);
  if (is_periodic || control_flags_.is_last_save_due) save_checkpoint({}, is_periodic);
}

void Trainer::finish_epoch() {
  const int64_t epoch = state_.completed_epoch_count + 1;
  const std::string label = fmt::format("epoch {}/{}", epoch, recipe_.epoch_count);
  const bool is_evaluation_due =
      recipe_.eval_every > 0 && (epoch % recipe_.eval_every == 0 || epoch == recipe_.epoch_count);
  validate_weights();
  const auto metrics = is_evaluation_due ? evaluate(label, epoch) : Metrics();
  step_timer_.end_phase(&PhaseTimes::evaluation_seconds);
  if (!metrics) return;

  finalize_epoch_metrics(state_, session_.get_batches_per_epoch() * recipe_.global_batch_size, *metrics,
                         step_timer_.take_cpu_seconds());
  CheckpointActions actions;
  if (const auto monitored_value =
          state_.monitor.record_epoch(recipe_.monitor, epoch, state_.latest_metrics)) {
    engine_.record_metric(*monitored_value, state_.monitor.higher_is_better);
    actions.add_if_best(*monitored_value, recipe_.checkpoint, state_);
  }
  if (run_writer_) run_writer_->log_epoch(state_, evaluation_report_);
  session_.rank().report_progress();
  print_warnings();
  const MetricSpecs& metric_specs = recipe_.engine.task.metric_specs;
  if (session_.rank().is_main_rank())
    console_.print_warnings(format_metric_warnings(metric_specs, state_.latest_metrics));
  console_.print_line(fmt::format("{}  {}  {:.0f} samples/s  {}", label,
                                  format_metrics(metric_specs, state_.latest_metrics),
                                  *find_metric(state_.latest_metrics, "samples_per_second"),
                                  format_duration(*find_metric(state_.latest_metrics, "seconds"))));
  save_checkpoint(std::move(actions), control_flags_.is_periodic_save_due ||
                                          is_multiple(epoch, recipe_.checkpoint.every_epochs) ||
                                          is_multiple(state_.step, recipe_.checkpoint.every_steps));
  synchronize_control_flags();
}

// A stop signal interrupts the pass, since the job may be killed soon after it.
void Trainer::run_interruptible_pass(const std::string& label, std::string_view detail,
                                     const std::function<void(const ProgressCallback&)>& run_pass) {
  try {
    run_pass([&](int64_t completed_count, int64_t total_count) {
      synchronize_control_flags();
      if (control_flags_.signal != 0) throw EvaluationInterrupted();
      console_.show_progress(label, completed_count, total_count, detail);
    });
  } catch (const EvaluationInterrupted&) {  // NOLINT(bugprone-empty-catch)
    // The training loop reads the signal from `control_flags_`.
  }
}

// Returns nullopt on a stop signal.
std::optional<Metrics> Trainer::evaluate(const std::string& label, int64_t epoch) {
  std::optional<Metrics> metrics;
  run_interruptible_pass(label, "evaluating", [&](const ProgressCallback& on_progress) {
    EvaluationResult result =
        session_.evaluate(on_progress, /*allows_model_selection=*/state_.is_epoch_end_pending());
    append_metrics(metrics.emplace(), result.metrics, "val/");
    if (epoch > 0) evaluation_report_ = {epoch, std::move(result.details)};
  });
  return metrics;
}

void Trainer::synchronize_control_flags() {
  if (run_writer_) run_writer_->poll_pending_save();
  control_flags_ =
      all_reduce_flags({.signal = get_stop_signal(),
                        .is_time_limit_reached = command_timer_.has_exceeded_minutes(recipe_.max_minutes),
                        .is_periodic_save_due = checkpoint_manager_.is_periodic_save_due(),
                        .is_last_save_due = checkpoint_manager_.is_last_save_due(),
                        .is_stop_requested = run_writer_ && run_writer_->is_stop_requested()},
                       session_.rank().process_group);
}

void Trainer::collect_losses() {
  if (pending_batch_count_ == 0) return;
  Metrics losses;
  append_metrics(losses, engine_.take_losses(), "train/");
  displayed_loss_ = find_metric(losses, "train/loss");
  if (!std::isfinite(displayed_loss_.value_or(0))) throw_diverged("the loss");
  const auto batch_count = static_cast<double>(std::exchange(pending_batch_count_, 0));
  state_.log_interval_losses.add_weighted(losses, batch_count);
  state_.epoch_losses.add_weighted(losses, batch_count);
}

void Trainer::validate_weights() const {
  session_.model().broadcast_buffers();
  if (!session_.model().has_finite_weights()) throw_diverged("a weight");
}

void Trainer::throw_diverged(std::string_view quantity_name) const {
  throw DivergenceError(
      fmt::format("{} is not finite at step {}; the last checkpoint is valid and from step {}; lower "
                  "optimizer.lr, or set clip_norm",
                  quantity_name, state_.step, checkpoint_manager_.saved_step()));
}

void Trainer::print_warnings() {
  for (const std::string& warning : session_.take_warnings()) {
    if (session_.rank().is_main_rank()) console_.print_warning(warning);
  }
}

void Trainer::log_step() {
  print_warnings();
  collect_losses();
  Metrics step_metrics{
      {"step", state_.step}, {"epoch", state_.completed_epoch_count + 1}, {"lr", engine_.learning_rate()}};
  append_metrics(step_metrics, state_.log_interval_losses.compute_and_reset());
  step_metrics.emplace_back("time", get_unix_time());
  state_.last_logged_step = state_.step;
  if (run_writer_) run_writer_->log_step(state_, step_metrics);
  session_.rank().report_progress();
}

void Trainer::save_checkpoint(CheckpointActions actions, bool is_periodic) {
  collect_losses();
  validate_weights();
  checkpoint_manager_.save(state_, std::move(actions), is_periodic);
  step_timer_.end_phase(&PhaseTimes::checkpoint_seconds);
}

}  // namespace headrace
