#include <fmt/format.h>

#include "cli/model_job.hpp"
#include "core/error.hpp"
#include "train/logging/metrics_json.hpp"

namespace headrace {
namespace {

class EvalJob : public ModelJob {
 public:
  EvalJob(const EvalArguments& arguments, const CommonArguments& common_arguments)
      : ModelJob(arguments, common_arguments), arguments_(arguments) {}

  void prepare() override {
    // Each image is read only once, so the cache is disabled.
    recipe_->data.loader_options.cache_bytes = 0;
    recipe_->data.loader_options.prefetches_next_epoch = false;
    data_.val = open_evaluation_set(recipe_->data, arguments_.split, data_.metadata);
    if (!data_.val) fail_input("data.{0} is not set; add data.{0}=PATH", arguments_.split);
    data_.metadata.val = compute_dataset_fingerprint(data_.val);
    if (arguments_.split == "val" && is_held_out(recipe_->data, data_.metadata.split_names) &&
        data_.metadata.val.source_hash != get_trained_state().dataset_metadata.val.source_hash &&
        !has_override("data.val_limit")) {
      fail_input(
          "data.train or data.val_fraction has changed since the run, so the held-out samples may have been "
          "trained on; evaluate on other images with data.val=PATH");
    }
    if (!recipe_->engine.task.needs_feature_bank) return;
    data_.train = open_training_set(recipe_->data, data_.metadata.inferred_options);
    data_.metadata.train = compute_dataset_fingerprint(data_.train);
    // A task's state may have a row for each sample that it has trained on.
    data_.metadata.train.sample_count = get_trained_state().dataset_metadata.train.sample_count;
    if (data_.train->get_class_names() != data_.metadata.class_names) {
      recipe_->data.options.reject_value("train", "its classes differ from those that the run trained on");
    }
  }

 private:
  bool has_override(const std::string& key) const {
    return std::ranges::any_of(common_.overrides,
                               [&](const std::string& text) { return text.starts_with(key + "="); });
  }

  int run_with_model(Session& session) override {
    const EvaluationResult result = session.evaluate([&](int64_t completed_count, int64_t total_count) {
      console_->show_progress("evaluating", completed_count, total_count);
    });
    Metrics metrics;
    append_metrics(metrics, result.metrics, arguments_.split + "/");
    const auto warnings = session.take_warnings();
    console_->clear_progress();
    if (metrics.empty())
      recipe_->data.options.reject_value(arguments_.split,
                                         "it has no labels to evaluate against; use a labeled dataset");
    if (!session.rank().is_main_rank()) return 0;
    console_->print_warnings(data_.val->get_warnings());
    console_->print_warnings(warnings);
    nlohmann::ordered_json output = make_metrics_json(metrics);
    if (!result.confusion_matrix.empty()) output[arguments_.split + "/confusion"] = result.confusion_matrix;
    fmt::print("{}\n", dump_json(output));
    return 0;
  }

  const EvalArguments& arguments_;
};

}  // namespace

int run_eval_command(const EvalArguments& arguments, const CommonArguments& common_arguments) {
  EvalJob job(arguments, common_arguments);
  return run_job(job, common_arguments.process_count);
}

}  // namespace headrace
