#include "train/config/recipe.hpp"

#include <algorithm>
#include <cstdlib>
#include <nlohmann/json.hpp>

#include "core/error.hpp"
#include "core/json.hpp"
#include "distributed/launch/job.hpp"
#include "train/checkpoint/stored_code.hpp"

namespace headrace {
namespace {

std::optional<double> try_parse_double(const std::string& text) {
  char* end = nullptr;
  const double value = std::strtod(text.c_str(), &end);
  return !text.empty() && *end == '\0' ? std::optional(value) : std::nullopt;
}

bool is_same_scalar(const ConfigNode& first, const ConfigNode& second) {
  const auto number = try_parse_double(first.text);
  return first.text == second.text || (number && number == try_parse_double(second.text));
}

void compare_nodes(const ConfigNode& first, const ConfigNode& second, const std::string& key,
                   std::vector<ConfigDifference>& differences) {
  const ConfigNode null_node;
  if (first.kind == ConfigNode::Kind::map && second.kind == ConfigNode::Kind::map) {
    std::vector<std::string> names = first.keys;
    std::ranges::copy_if(second.keys, std::back_inserter(names),
                         [&](const std::string& name) { return first.find(name) == nullptr; });
    for (const std::string& name : names) {
      const auto get_child = [&](const ConfigNode& map) {
        return map.find(name) != nullptr ? *map.find(name) : null_node;
      };
      const size_t previous_count = differences.size();
      compare_nodes(get_child(first), get_child(second), key.empty() ? name : fmt::format("{}.{}", key, name),
                    differences);
      // A different component has different options, which need not be reported.
      if (name == "name" && differences.size() > previous_count) return;
    }
  } else if (first.kind != second.kind || first.items.size() != second.items.size() ||
             !is_same_scalar(first, second)) {
    differences.push_back({key, to_inline_yaml(first), to_inline_yaml(second)});
  } else {
    for (size_t i = 0; i < first.items.size(); ++i) {
      compare_nodes(first.items[i], second.items[i], fmt::format("{}[{}]", key, i), differences);
    }
  }
}

std::string parse_wandb_options(Options section) {
  nlohmann::ordered_json values;
  for (const auto& [key, help] : {std::pair{"project", "the W&B project to log the run to"},
                                  {"entity", "the W&B user or team"},
                                  {"name", "the W&B run's name; default: that of the run directory"}}) {
    if (const auto value = section.get_optional<std::string>(key, help)) values[key] = *value;
  }
  return values.empty() ? "" : dump_json(values);
}

bool has_auto_batch_size(const ConfigNode& node) {
  const ConfigNode* batch_size = node.find("global_batch_size");
  return batch_size != nullptr && batch_size->text == "auto";
}

ConfigNode remove_auto_batch_size(ConfigNode node) {
  if (has_auto_batch_size(node)) node.erase("global_batch_size");
  return node;
}

}  // namespace

Recipe::Recipe(const ConfigNode& node) : Recipe(Options(remove_auto_batch_size(node))) {
  is_batch_size_auto = has_auto_batch_size(node);
}

Recipe::Recipe(Options options)
    : engine(options),
      data(options.get_child("data", "the datasets and loader options"), engine),
      epoch_count(
          options.with_scope(OptionScope::job)
              .get<int64_t>("epochs", 100, "passes over the training set; the schedule's length", {1, 1e9})),
      min_step_count(options.with_scope(OptionScope::job)
                         .get<int64_t>("min_steps", 0,
                                       "raises epochs until the run has this many optimizer steps",
                                       {0, 1e9})),
      global_batch_size(options.get<int64_t>(
          "global_batch_size", 256, "samples in one forward pass, over all processes; or auto", {1, 1e9})),
      seed(options.get<int64_t>("seed", 0, "seeds the initial weights, sample order and augmentation", {0})),
      thread_count(options.with_scope(OptionScope::process)
                       .get<int>("threads", 0,
                                 "model threads per process; 0 divides the cores among the processes",
                                 {0, 1024})),
      eval_every(options.with_scope(OptionScope::job)
                     .get<int64_t>(
                         "eval_every", 1,
                         "epochs between evaluations, besides the initial and final one; 0 for none", {0})),
      log_every(options.with_scope(OptionScope::job)
                    .get<int64_t>("log_every", 20, "steps between lines of steps.jsonl", {1})),
      monitor(options),
      checkpoint(options.with_scope(OptionScope::job)
                     .get_child("checkpoint", "the checkpoints to keep in addition to the last one")),
      stop_at_epoch(options.with_scope(OptionScope::job)
                        .get_optional<int64_t>("stop_at_epoch",
                                               "stops after this epoch, without changing the schedule", {1})),
      max_steps(options.with_scope(OptionScope::job)
                    .get_optional<int64_t>("max_steps",
                                           "stops after this step, without changing the schedule", {0})),
      max_minutes(
          options.with_scope(OptionScope::job)
              .get_optional<double>("max_minutes", "stops this many minutes after the command started", {0})),
      timeout(options.with_scope(OptionScope::process)
                  .get<int>("timeout", default_timeout.count(),
                            "seconds within which a distributed job exits if one of its processes hangs",
                            {min_timeout.count(), 1e6})),
      wandb_options_json(
          parse_wandb_options(options.with_scope(OptionScope::process)
                                  .get_child("wandb", "logs to Weights & Biases, if a key is set"))),
      declared_options(options) {
  data.loader_options.epoch_count = epoch_count;
  options.reject_unknown_keys();
  resolved = options.get_resolved_config();
  data.write_resolved_values(resolved["data"]);
}

void Recipe::set_global_batch_size(int64_t batch_size) {
  global_batch_size = batch_size;
  is_batch_size_auto = false;
  resolved["global_batch_size"] = ConfigNode::make_scalar(std::to_string(batch_size));
}

void Recipe::apply_min_steps(int64_t sample_count) {
  const auto divide_up = [](int64_t dividend, int64_t divisor) { return (dividend + divisor - 1) / divisor; };
  const int64_t steps_per_epoch = divide_up(std::max<int64_t>(sample_count / global_batch_size, 1),
                                            engine.update_options.accumulation_step_count);
  epoch_count = std::max(epoch_count, divide_up(min_step_count, steps_per_epoch));
  data.loader_options.epoch_count = epoch_count;
  resolved["epochs"] = ConfigNode::make_scalar(std::to_string(epoch_count));
}

std::vector<ConfigDifference> compare_recipes(const Recipe& first, const Recipe& second,
                                              ComparisonScope comparison_scope) {
  std::vector<ConfigDifference> differences;
  // Custom modules are compared by their file contents, so their paths are ignored here.
  compare_nodes(redirect_to_stored_code(first.resolved, ""), redirect_to_stored_code(second.resolved, ""), "",
                differences);
  for (ConfigDifference& difference : differences) {
    const std::string_view option_key = std::string_view(difference.key).substr(0, difference.key.find('['));
    difference.scope = first.declared_options.get_scope(option_key);
  }
  const OptionScope narrowest_scope =
      comparison_scope == ComparisonScope::same_job ? OptionScope::job : OptionScope::remaining_steps;
  std::erase_if(differences,
                [&](const ConfigDifference& difference) { return difference.scope > narrowest_scope; });
  return differences;
}

}  // namespace headrace
