#include "data/sources/pack/pack.hpp"

#include "cli/commands.hpp"
#include "core/error.hpp"
#include "data/sources/registry.hpp"
#include "data/sources/source_options.hpp"
#include "distributed/launch/signals.hpp"

namespace headrace {

int run_pack_command(const PackArguments& arguments, ConsoleStyle style) {
  namespace fs = std::filesystem;
  const fs::path output_path = arguments.output_path;
  if (fs::exists(output_path) && !arguments.force) {
    fail_input("{} exists; choose another name, or add --force to replace it", arguments.output_path);
  }
  if (!fs::is_directory(fs::absolute(output_path).parent_path())) {
    fail_input("{} is not a directory; create it first", output_path.parent_path().string());
  }
  ConfigNode source_config;
  source_config["format"] = ConfigNode::make_scalar(arguments.format);
  for (const std::string& assignment : arguments.source_options) apply_override(source_config, assignment);
  const SourcePtr source = open_source(arguments.source, parse_source_options(source_config));

  Console console(style);
  console.print_warnings(source->get_warnings());
  if (const ConfigNode inferred_options = source->get_inferred_options(); !inferred_options.keys.empty())
    console.print_line("inferred from the data: " + to_inline_yaml(inferred_options));
  const Timer timer;
  // A stop signal is converted into an exception, which removes the partial file.
  install_stop_signal_handlers();
  const auto on_progress = [&](int64_t completed_count) {
    if (get_stop_signal() != 0)
      fail("stopped by {}; nothing was written", get_signal_name(get_stop_signal()));
    if (completed_count == 0 || !console.is_update_due()) return;
    const double images_per_second = static_cast<double>(completed_count) / timer.get_elapsed_seconds();
    console.show_progress("packing", completed_count, source->size(),
                          fmt::format("{:.0f} images/s  {} left", images_per_second,
                                      format_duration(static_cast<double>(source->size() - completed_count) /
                                                      images_per_second)));
  };
  const PackSummary summary = write_pack(
      *source, output_path,
      {.max_side = arguments.max_side, .thread_count = arguments.thread_count, .on_progress = on_progress});

  console.print_line(fmt::format("{}: {} samples, {:.1f} MB, in {}", arguments.output_path,
                                 summary.sample_count, static_cast<double>(summary.size_bytes) / 1e6,
                                 format_duration(timer.get_elapsed_seconds())));
  if (summary.downscaled_count > 0) {
    console.print_warning(
        fmt::format("--max-side {} downscaled {} images, so their pixels differ from the source's",
                    arguments.max_side, summary.downscaled_count));
  }
  return 0;
}

}  // namespace headrace
