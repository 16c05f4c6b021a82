#include "train/optim/lr_scheduler.hpp"

#include <cmath>
#include <numbers>

namespace headrace {
namespace {

double parse_final_factor(Options& options) {
  return options.get<double>("final_factor", 0, "the final learning rate, as a fraction of the peak", {0, 1});
}

double compute_constant_factor(double /*progress*/, const StepPosition& /*position*/) { return 1; }

LrScheduler parse_cosine(Options& options) {
  return {options,
          [final_factor = parse_final_factor(options)](double progress, const StepPosition& /*position*/) {
            return std::lerp(final_factor, 1.0, (1 + std::cos(std::numbers::pi * progress)) / 2);
          }};
}

LrScheduler parse_polynomial(Options& options) {
  const double power = options.get<double>("power", 0.9, "the exponent; 1 is linear decay", {0});
  return {options, [power, final_factor = parse_final_factor(options)](double progress,
                                                                       const StepPosition& /*position*/) {
            return std::lerp(final_factor, 1.0, std::pow(1 - progress, power));
          }};
}

LrScheduler parse_multi_step(Options& options) {
  const auto milestones = options.get_optional<std::vector<int>>(
      "milestones", "the epochs after which the learning rate decays", {1});
  const auto step_milestones = options.get_optional<std::vector<int>>(
      "milestone_steps", "replaces milestones, in optimizer steps", {1});
  if (milestones.has_value() == step_milestones.has_value() && !options.is_collecting_schema())
    options.reject_value("milestones", "set either it or milestone_steps");
  const double gamma =
      options.get<double>("gamma", 0.1, "multiplies the learning rate at each milestone", {0, 1});
  return {options, [=](double /*progress*/, const StepPosition& position) {
            const int64_t elapsed_count =
                position.update_index / (milestones ? position.updates_per_epoch : 1);
            return std::pow(gamma,
                            std::ranges::count_if(milestones ? *milestones : *step_milestones,
                                                  [&](int milestone) { return milestone <= elapsed_count; }));
          }};
}

LrScheduler parse_plateau(Options& options) {
  return {
      options, compute_constant_factor,
      PlateauOptions{
          options.get<double>("factor", 0.1, "multiplies the learning rate on a plateau", {0, 1}),
          options.get<int>("patience", 10, "evaluations without improvement that are tolerated", {0}),
          options.get<double>("threshold", 1e-4, "the minimum relative improvement", {0}),
          options.get<double>("min_factor", 0, "the minimum fraction of the peak learning rate", {0, 1})}};
}

}  // namespace

LrScheduler::LrScheduler(Options& options, DecayFunction decay, std::optional<PlateauOptions> plateau_options)
    : warmup_epochs_(options.get<double>("warmup_epochs", 0, "epochs of linear learning-rate warm-up", {0})),
      warmup_step_count_(
          options.get<int64_t>("warmup_steps", 0, "replaces warmup_epochs, in optimizer steps", {0})),
      warmup_fraction_(options.get<double>("warmup_fraction", 0,
                                           "replaces warmup_epochs, as a fraction of the schedule", {0, 1})),
      warmup_lr_(options.get_optional<double>("warmup_lr",
                                              "the absolute learning rate at which the warm-up starts", {0})),
      total_step_count_(options.get_optional<int64_t>(
          "total_steps", "the schedule's length in optimizer steps; default: that of the run", {1})),
      decay_(std::move(decay)),
      plateau_options_(plateau_options) {
  if (std::ranges::count(std::array{warmup_epochs_ > 0, warmup_step_count_ > 0, warmup_fraction_ > 0}, true) >
      1) {
    options.reject_value(warmup_epochs_ > 0 ? "warmup_epochs" : "warmup_fraction",
                         "only one of warmup_epochs, warmup_steps and warmup_fraction may be above 0");
  }
}

double LrScheduler::compute_lr_factor(const StepPosition& position, double peak_learning_rate) const {
  const auto total_count = static_cast<double>(total_step_count_.value_or(position.total_update_count));
  const double warmup_count =
      std::round(warmup_epochs_ * position.updates_per_epoch + warmup_fraction_ * total_count) +
      warmup_step_count_;
  double warmup_factor = 1;
  if (position.update_index < warmup_count) {
    warmup_factor = warmup_lr_ && peak_learning_rate > 0 ? std::lerp(*warmup_lr_ / peak_learning_rate, 1.0,
                                                                     position.update_index / warmup_count)
                                                         : (position.update_index + 1) / warmup_count;
  }
  const double decay_progress =
      (position.update_index - warmup_count) / std::max(total_count - warmup_count, 1.0);
  return warmup_factor * state_[0] * decay_(std::clamp(decay_progress, 0.0, 1.0), position);
}

void LrScheduler::record_metric(double metric, bool higher_is_better) {
  if (!plateau_options_) return;
  auto& [plateau_factor, best_metric, bad_evaluation_count, evaluation_count] = state_;
  const double improvement = higher_is_better ? metric - best_metric : best_metric - metric;
  if (evaluation_count++ == 0 || improvement > plateau_options_->threshold * std::abs(best_metric)) {
    best_metric = metric;
    bad_evaluation_count = 0;
  } else if (++bad_evaluation_count > plateau_options_->patience) {
    plateau_factor = std::max(plateau_factor * plateau_options_->factor, plateau_options_->min_factor);
    bad_evaluation_count = 0;
  }
}

const Registry<LrScheduler>& get_scheduler_registry() {
  static const Registry<LrScheduler> registry{
      {"warmup_cosine", "cosine annealing, updated at every step", parse_cosine},
      {"constant", "a constant learning rate",
       [](Options& options) { return LrScheduler(options, compute_constant_factor); }},
      {"multi_step", "step decay at the milestone epochs", parse_multi_step},
      {"polynomial", "(1 - progress) ^ power, updated at every step", parse_polynomial},
      {"plateau", "decays when the monitored metric stops improving", parse_plateau},
  };
  return registry;
}

}  // namespace headrace
