#pragma once

#include <optional>

#include "cli/commands.hpp"
#include "cli/process.hpp"
#include "cli/python_worker.hpp"
#include "distributed/launch/job.hpp"
#include "train/checkpoint/stored_code.hpp"
#include "train/session.hpp"

namespace headrace {

/// The base class of the commands that run a model. The session is a member so that an exception reaches the
/// watchdog before its destructor runs, which might wait for other ranks.
class RecipeJob : public Job {
 public:
  explicit RecipeJob(const CommonArguments& common_arguments) : common_(common_arguments) {}

  std::chrono::seconds configure() final {
    const ConfigNode recipe = read_recipe();
    prepare_for_code(recipe, common_, find_resumed_checkpoint_directory());
    return recipe_.emplace(recipe).timeout;
  }
  int get_default_process_count() const final { return std::max(1, recipe_->engine.get_gpu_count()); }
  int run(const RankContext& rank) final {
    console_.emplace(rank.is_main_rank() ? common_.style : ConsoleStyle::quiet);
    finalize_recipe(rank);
    if (recipe_->is_batch_size_auto) recipe_->set_global_batch_size(choose_batch_size(rank));
    if (data_.train) recipe_->apply_min_steps(data_.train->size());
    const int status = run_session(session_.emplace(*recipe_, data_, rank));
    // In a multi-process job, a rank exits without returning to `run_program`.
    flush_standard_output();
    return status;
  }

 protected:
  virtual ConfigNode read_recipe() = 0;
  /// Returns the checkpoint directory of the run that the command resumes, or an empty path.
  virtual std::filesystem::path find_resumed_checkpoint_directory() const { return {}; }
  /// Collective. May replace `recipe_`, using files that only rank 0 can read.
  virtual void finalize_recipe(const RankContext& /*rank*/) {}
  /// Collective. Returns the value of `global_batch_size: auto`. A command that does not train uses the
  /// default.
  virtual int64_t choose_batch_size(const RankContext& /*rank*/) { return recipe_->global_batch_size; }
  /// Runs the command on this rank, and returns its exit status.
  virtual int run_session(Session& session) = 0;

  const CommonArguments& common_;
  std::optional<Recipe> recipe_;
  Datasets data_;  ///< The datasets, which `prepare` opens.
  std::optional<Console> console_;

 private:
  std::optional<Session> session_;
};

}  // namespace headrace
