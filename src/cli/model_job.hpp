#pragma once

#include <fmt/core.h>

#include "cli/recipe_job.hpp"
#include "core/error.hpp"
#include "core/url.hpp"
#include "train/logging/remote_run.hpp"
#include "train/predictor.hpp"

namespace headrace {

/// The base class of the commands that load a trained model.
class ModelJob : public RecipeJob {
 public:
  ModelJob(const ModelArguments& model_arguments, const CommonArguments& common_arguments)
      : RecipeJob(common_arguments), model_arguments_(model_arguments) {}

 protected:
  /// Runs the command and returns its exit status. The checkpoint's weights are already loaded into
  /// `session`.
  virtual int run_with_model(Session& session) = 0;
  const TrainerState& get_trained_state() const { return checkpoint_->contents.state; }
  /// Returns the thresholds that the checkpoint's evaluation has selected.
  Thresholds get_thresholds() const {
    return {get_trained_state().latest_metrics, data_.metadata.class_names};
  }

 private:
  ConfigNode read_recipe() final {
    std::filesystem::path directory = model_arguments_.run_directory;
    if (is_url(directory.native())) {
      directory = remote_run_.emplace(directory, /*may_exist=*/true).local_directory();
      if (!exists(directory)) fail_input("{} contains no run; check the URL", remote_run_->url());
    }
    const Checkpoint& checkpoint =
        checkpoint_.emplace(open_checkpoint(directory, model_arguments_.checkpoint)).contents;
    data_.metadata = checkpoint.state.dataset_metadata;
    return make_inference_recipe(checkpoint, directory, common_.overrides);
  }

  int run_session(Session& session) final {
    session.model().load_for_inference(checkpoint_->contents.tensors);
    const std::string file_name = checkpoint_->path.filename();
    if (model_arguments_.checkpoint.empty() && file_name != last_checkpoint_name)
      console_->print_line(
          fmt::format("the run stopped early, so its best checkpoint is used: {}", file_name));
    return run_with_model(session);
  }

  const ModelArguments& model_arguments_;
  std::optional<RemoteRun> remote_run_;
  std::optional<MappedCheckpoint> checkpoint_;
};

}  // namespace headrace
