#include "data/validation/dataset_validator.hpp"

#include <fmt/core.h>

#include "cli/commands.hpp"
#include "cli/python_worker.hpp"
#include "data/validation/learnability.hpp"
#include "train/config/recipe.hpp"
#include "train/config/recipe_loader.hpp"
#include "train/data_module.hpp"
#include "train/python_data.hpp"

namespace headrace {

int run_check_command(const std::string& recipe, const CommonArguments& common_arguments) {
  const ConfigNode recipe_node = load_recipe(recipe, common_arguments.overrides);
  prepare_for_code(recipe_node, common_arguments);
  DataConfig data_config = Recipe(recipe_node).data;
  data_config.limit = data_config.val_limit = std::nullopt;

  Console console(common_arguments.style);
  std::vector<SplitReport> split_reports;
  const auto add_split_report = [&](const std::string& split, const std::function<SourcePtr()>& open_split) {
    const auto on_progress = [&](int64_t completed_count, int64_t total_count) {
      if (console.is_update_due()) console.show_progress("checking " + split, completed_count, total_count);
    };
    const auto open_raw_split = [&] {
      SourcePtr source = open_split();
      require_raw_images(source, split, "check");
      return source;
    };
    SplitReport split_report =
        validate_split(split, open_raw_split,
                       {.thread_count = data_config.loader_options.thread_count,
                        .mask_class_count = data_config.source_options.masks.class_count,
                        .on_progress = on_progress});
    if (split_report.source && data_config.checks_learnability) {
      std::string cause = find_unlearnable_cause(
          *split_report.source, data_config.source_options.required_fields, split == "train");
      if (!cause.empty()) split_report.errors.push_back(std::move(cause));
    }
    // Many datasets come with an unlabeled test split, which a run never opens.
    if (split == "test" && !split_report.source && !data_config.get_path(split)) {
      for (std::string& error : split_report.errors)
        split_reports.front().warnings.push_back(std::move(error));
      return;
    }
    if (split_report.source || !split_report.errors.empty()) split_reports.push_back(std::move(split_report));
  };
  add_split_report("train", [&] { return open_training_set(data_config); });
  // Held-out sets use the classes of the training set, so they are validated only if it opens.
  if (const SourcePtr train_source = split_reports.front().source) {
    const DatasetMetadata metadata = collect_dataset_metadata(train_source);
    if (std::string message = describe_inferred_options(metadata); !message.empty())
      split_reports.front().warnings.push_back(std::move(message));
    for (const char* split : {"val", "test"})
      add_split_report(split, [&] { return open_evaluation_set(data_config, split, metadata); });
  }
  console.clear_progress();

  const ValidationReport report(std::move(split_reports));
  fmt::print("{}", common_arguments.print_json ? report.format_json() : report.format_text());
  return report.count_errors() > 0 ? 2 : 0;
}

}  // namespace headrace
