#include "cli/program.hpp"

#include <unistd.h>

#include <CLI/CLI.hpp>
#include <csignal>

#include "cli/commands.hpp"
#include "cli/process.hpp"
#include "core/error.hpp"
#include "core/file_io.hpp"
#include "data/remote/transfer_progress.hpp"
#include "data/sources/registry.hpp"
#include "distributed/launch/failure.hpp"
#include "distributed/launch/signals.hpp"

namespace headrace {
namespace {

// Parses the command line. Each command declares its arguments, and sets `exit_status_` after it has run.
class CommandLine {
 public:
  CommandLine() {
    app_.set_version_flag("--version", "headrace " HEADRACE_VERSION);
    app_.require_subcommand(0, 1);
    add_train_command();
    add_eval_command();
    add_predict_command();
    add_export_command();
    add_check_command();
    add_preview_command();
    add_bench_command();
    add_pack_command();
    add_recipes_command();
    add_runs_command();
    add_compare_command();
    add_cache_command();
  }

  int run(int argc, char** argv) {
    try {
      app_.parse(argc, argv);
    } catch (const CLI::Success& request) {
      return app_.exit(request);
    } catch (const CLI::ParseError& error) {
      const auto commands = app_.get_subcommands();
      const bool accepts_overrides =
          !commands.empty() && commands.front()->get_option_no_throw("overrides") != nullptr;
      fail_input("{}; {}see `headrace {}--help`", error.what(),
                 accepts_overrides && dynamic_cast<const CLI::ExtrasError*>(&error) != nullptr
                     ? "write a recipe's keys as key=value, or "
                     : "",
                 commands.empty() ? "" : commands.front()->get_name() + " ");
    }
    if (!exit_status_) std::fputs(app_.help().c_str(), stderr);
    return exit_status_.value_or(2);
  }

 private:
  void add_progress_options(CLI::App& command) {
    command.add_flag("-q,--quiet", is_quiet_, "Show only warnings and errors");
    command
        .add_option("--progress", progress_style_,
                    "Progress display; by default bar on a terminal, otherwise lines")
        ->check(CLI::IsMember({"bar", "lines"}));
  }

  ConsoleStyle get_console_style() const {
    if (is_quiet_) {
      remote::disable_transfer_output();
      return ConsoleStyle::quiet;
    }
    const bool use_progress_bar =
        progress_style_.empty() ? isatty(STDERR_FILENO) != 0 : progress_style_ == "bar";
    return use_progress_bar ? ConsoleStyle::bar : ConsoleStyle::lines;
  }

  void add_overrides_option(CLI::App& command) {
    command
        .add_option("overrides", common_arguments_.overrides, "Recipe overrides, such as optimizer.lr=0.1")
        ->type_name("KEY=VALUE");
  }

  void add_trust_code_flag(CLI::App& command) {
    command.add_flag("--trust-code", common_arguments_.trust_code,
                     "Execute the run's stored code even if this account did not train it");
  }

  void add_common_options(CLI::App& command) {
    add_overrides_option(command);
    add_trust_code_flag(command);
    command
        .add_option("--nproc", common_arguments_.process_count,
                    "Number of processes on this node; by default one per GPU")
        ->check(CLI::Range(1, 1024));
    add_progress_options(command);
  }

  const CommonArguments& get_common_arguments() {
    common_arguments_.style = get_console_style();
    return common_arguments_;
  }

  void add_train_command() {
    auto& command = *app_.add_subcommand("train", "Train a model from a recipe");
    command.add_option("recipe", train_arguments_.recipe, "YAML file or built-in recipe name")->required();
    add_common_options(command);
    command
        .add_option("--out", train_arguments_.output_directory,
                    "Run directory, or an s3:// or gs:// URL; by default runs/RECIPE-TIME")
        ->type_name("DIR");
    command.add_flag("--resume", train_arguments_.resume,
                     "Resume from the run directory's last checkpoint, if it exists");
    command.add_flag("--json", common_arguments_.print_json,
                     "Print the run directory, state and final metrics as JSON");
    command.add_option("--parent", parent_pid_, "Save a checkpoint and stop when this parent process exits")
        ->type_name("PID");
    command
        .add_option("--events", train_arguments_.event_socket,
                    "Socket that receives the events for Python callbacks")
        ->type_name("FD");
    command.callback([this] {
      if (parent_pid_ > 0) set_parent_death_signal(parent_pid_, SIGTERM);
      exit_status_ = run_train_command(train_arguments_, get_common_arguments());
    });
  }

  static void add_model_options(CLI::App& command, ModelArguments& model) {
    command.add_option("run", model.run_directory, "Run directory")->required();
    command.add_option("--checkpoint", model.checkpoint,
                       "best, last or a file; by default best after early stopping, otherwise last");
  }

  void add_predict_command() {
    auto& command = *app_.add_subcommand("predict", "Write the predictions or embeddings for images");
    add_model_options(command, predict_arguments_);
    add_trust_code_flag(command);
    command
        .add_option("paths", predict_arguments_.paths,
                    "Images, directories or datasets, and any KEY=VALUE recipe overrides")
        ->required();
    command
        .add_option(
            "--out", predict_arguments_.output_path,
            "Output path: .csv for labels, values or text, .npy for embeddings, .json for COCO boxes, or a "
            "directory for YOLO labels or masks; by default standard output")
        ->type_name("FILE");
    command.add_option("--split", predict_arguments_.split, "Split to use if a path contains several")
        ->check(CLI::IsMember({"train", "val", "test"}))
        ->capture_default_str();
    command.add_flag("--draw", predict_arguments_.draw,
                     "Also write each image with its predictions drawn on it");
    command
        .add_option(
            "--min-score", predict_arguments_.min_score,
            "Score threshold for boxes; by default the one with the best validation F1, but 0 for JSON")
        ->check(CLI::Range(0.0, 1.0));
    command
        .add_option("--top-k", predict_arguments_.top_k,
                    "Number of labels per image, the most probable first")
        ->check(CLI::PositiveNumber)
        ->capture_default_str();
    add_progress_options(command);
    command.callback(
        [this] { exit_status_ = run_predict_command(predict_arguments_, get_common_arguments()); });
  }

  void add_export_command() {
    auto& command =
        *app_.add_subcommand("export", "Export an ONNX model, or weights for timm or torchvision");
    add_model_options(command, export_arguments_);
    add_trust_code_flag(command);
    command.add_option("file", export_arguments_.output_path, "Output .onnx or .safetensors file")
        ->required();
    command
        .add_option("--names", export_arguments_.weight_naming,
                    "Tensor naming convention; both are identical for ResNets")
        ->check(CLI::IsMember({"timm", "torchvision"}))
        ->capture_default_str();
    command.add_flag("--end-to-end", export_arguments_.is_end_to_end,
                     "Include preprocessing and postprocessing in the ONNX model");
    add_progress_options(command);
    command.callback(
        [this] { exit_status_ = run_export_command(export_arguments_, get_common_arguments()); });
  }

  void add_eval_command() {
    auto& command = *app_.add_subcommand("eval", "Evaluate a run, and print its metrics as one JSON object");
    add_model_options(command, eval_arguments_);
    add_common_options(command);
    command.add_option("--split", eval_arguments_.split, "Split to evaluate")
        ->check(CLI::IsMember({"val", "test"}))
        ->capture_default_str();

    command.callback([this] { exit_status_ = run_eval_command(eval_arguments_, get_common_arguments()); });
  }

  void add_check_command() {
    auto& command =
        *app_.add_subcommand("check", "Validate all samples of a recipe's datasets, and report errors");
    command.add_option("recipe", recipe_name_, "YAML file or built-in recipe name")->required();
    add_overrides_option(command);
    command.add_flag("--json", common_arguments_.print_json, "Print one JSON object");
    command.callback([this] { exit_status_ = run_check_command(recipe_name_, get_common_arguments()); });
  }

  void add_preview_command() {
    auto& command = *app_.add_subcommand("preview", "Draw augmented samples with their labels");
    command.add_option("recipe", preview_arguments_.recipe, "YAML file or built-in recipe name")->required();
    add_overrides_option(command);
    command.add_option("--out", preview_arguments_.output_path, "Output image file")
        ->type_name("PNG")
        ->required();
    command.add_option("--samples", preview_arguments_.sample_count, "Number of samples to draw")
        ->check(CLI::Range(1, 256))
        ->capture_default_str();
    command.add_option("--split", preview_arguments_.split, "Split to draw samples from")
        ->check(CLI::IsMember({"train", "val", "test"}))
        ->capture_default_str();
    command.add_option("--epoch", preview_arguments_.epoch, "Epoch whose first samples are drawn")
        ->check(CLI::Range(1, 1'000'000'000))
        ->capture_default_str();
    command.callback(
        [this] { exit_status_ = run_preview_command(preview_arguments_, get_common_arguments()); });
  }

  void add_bench_command() {
    auto& command =
        *app_.add_subcommand("bench", "Measure the throughput of the loader, the model and training steps");
    command.add_option("recipe", bench_arguments_.recipe, "YAML file or built-in recipe name")->required();
    add_common_options(command);
    command.add_option("--only", selected_stage_, "Measure only this stage")
        ->check(CLI::IsMember(bench_arguments_.stages));
    command
        .add_option("--seconds", bench_arguments_.stage_seconds,
                    "Measurement time per stage, after its warm-up")
        ->check(CLI::Range(0.0, 86400.0))
        ->capture_default_str();
    command.add_flag("--json", common_arguments_.print_json, "Print one JSON object");
    command.callback([this] {
      if (!selected_stage_.empty()) bench_arguments_.stages = {selected_stage_};
      exit_status_ = run_bench_command(bench_arguments_, get_common_arguments());
    });
  }

  void add_pack_command() {
    auto& command = *app_.add_subcommand("pack", "Pack a dataset losslessly into one file");
    command.add_option("source", pack_arguments_.source, "Dataset in any format that data.train accepts")
        ->required();
    command.add_option("file", pack_arguments_.output_path, "Output pack file")->required();
    command.add_option("options", pack_arguments_.source_options,
                       "Options of headrace.open as key=value, such as split=val or keys.image=jpg");
    command.add_option("--format", pack_arguments_.format, "Format of the source dataset")
        ->check(CLI::IsMember(get_source_formats()));
    command
        .add_option("--max-side", pack_arguments_.max_side,
                    "Downscale images whose longer side exceeds this; CHANGES THEIR PIXELS")
        ->check(CLI::Range(1, 65535));
    command
        .add_option("--threads", pack_arguments_.thread_count, "Number of threads; by default one per core")
        ->check(CLI::Range(1, 1024));
    command.add_flag("--force", pack_arguments_.force, "Replace the file if it exists");
    add_progress_options(command);
    command.callback([this] { exit_status_ = run_pack_command(pack_arguments_, get_console_style()); });
  }

  void add_recipes_command() {
    auto& command = *app_.add_subcommand("recipes", "List the built-in recipes, or print one");
    auto* name_option = command.add_option("name", recipe_name_, "Built-in recipe to print");
    command.add_flag("--options", should_list_options_, "List all recipe keys")->excludes(name_option);
    command.callback([this] {
      exit_status_ = should_list_options_ ? print_recipe_options() : run_recipes_command(recipe_name_);
    });
  }

  void add_runs_command() {
    auto& command = *app_.add_subcommand(
        "runs", "List runs with their state, duration, best metric and differing options");
    command.add_option("dir", runs_directory_, "Directory to search; by default runs");
    command.add_flag("--json", common_arguments_.print_json, "Print a JSON object for each run");
    command.callback(
        [this] { exit_status_ = run_runs_command(runs_directory_, common_arguments_.print_json); });
  }

  void add_compare_command() {
    auto& command =
        *app_.add_subcommand("compare", "Write a page with several runs' curves and differing options");
    command.add_option("runs", compared_runs_, "Run directories, or directories that contain runs")
        ->required();
    command.add_option("--out", comparison_path_, "Output .html file")->type_name("FILE")->required();
    command.callback([this] { exit_status_ = run_compare_command(compared_runs_, comparison_path_); });
  }

  void add_cache_command() {
    auto& command =
        *app_.add_subcommand("cache", "List the downloaded and decompressed files in the cache directory");
    command.add_flag("--clear", should_clear_cache_, "Remove the files that no job uses");
    command.add_flag("--json", common_arguments_.print_json, "Print a JSON object for each entry");
    command.callback(
        [this] { exit_status_ = run_cache_command(should_clear_cache_, common_arguments_.print_json); });
  }

  CLI::App app_{"Trains vision models in one or more processes.", "headrace"};
  std::optional<int> exit_status_;

  CommonArguments common_arguments_;
  bool is_quiet_ = false;
  std::string progress_style_;
  TrainArguments train_arguments_;
  int parent_pid_ = 0;
  EvalArguments eval_arguments_;
  PredictArguments predict_arguments_;
  ExportArguments export_arguments_;
  PreviewArguments preview_arguments_;
  BenchArguments bench_arguments_;
  std::string selected_stage_;
  PackArguments pack_arguments_;
  std::string recipe_name_;
  bool should_list_options_ = false;
  std::string runs_directory_;
  std::vector<std::string> compared_runs_;
  std::string comparison_path_;
  bool should_clear_cache_ = false;
};

}  // namespace

void run_program(int argc, char** argv) {
  reserve_standard_descriptors();
  install_cleanup_handlers();
  // Exceeding the file size limit then causes a write error, which names the file.
  std::signal(SIGXFSZ, SIG_IGN);
  try {
    const int status = CommandLine().run(argc, argv);
    flush_standard_output();
    exit_immediately(status);
  } catch (const std::exception& error) {
    const Failure failure = make_failure(error);
    failure.print();
    remove_partial_files();
    exit_immediately(failure.exit_status);
  }
}

}  // namespace headrace
