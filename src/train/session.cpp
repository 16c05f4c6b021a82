#include "train/session.hpp"

#include <sys/utsname.h>

#include <algorithm>
#include <fstream>
#include <sstream>

#include "core/error.hpp"
#include "core/rank_cores.hpp"
#include "core/system_resources.hpp"
#include "data/external/collated_dataset.hpp"
#include "data/sources/registry.hpp"
#include "data/sources/text/text_direction.hpp"
#include "train/checkpoint/state_serialization.hpp"
#include "train/config/preprocessing.hpp"
#include "train/engine/inference.hpp"
#include "train/example_batch.hpp"

namespace headrace {
namespace {

void validate_against_rank_0(const Recipe& recipe, const DatasetMetadata& metadata, Device device,
                             const ProcessGroup& group) {
  if (group.size() == 1) return;
  const std::string rank_0_version = group.broadcast(HEADRACE_VERSION);
  const std::string rank_0_recipe = group.broadcast(to_yaml(recipe.resolved));
  const std::string rank_0_state = group.broadcast(to_json(TrainerState{.dataset_metadata = metadata}));
  const std::string device_type = device.is_cuda() ? "cuda" : "cpu";
  const std::string rank_0_device_type = group.broadcast(device_type);
  if (rank_0_version != HEADRACE_VERSION) {
    fail_input("rank {} runs headrace {}, but rank 0 runs {}; install the same version on all nodes",
               group.rank(), HEADRACE_VERSION, rank_0_version);
  }
  if (device_type != rank_0_device_type) {
    fail_input("rank {}: device is {}, but {} on rank 0; set device=cpu or device=cuda on all ranks",
               group.rank(), device_type, rank_0_device_type);
  }
  const auto recipe_differences =
      compare_recipes(recipe, Recipe(parse_yaml(rank_0_recipe, "rank 0")), ComparisonScope::same_job);
  if (!recipe_differences.empty()) {
    fail_input("rank {}: {} is {}, but {} on rank 0; use the same recipe on all ranks", group.rank(),
               recipe_differences.front().key, recipe_differences.front().first_value,
               recipe_differences.front().second_value);
  }
  const std::string data_mismatch = describe_data_difference(
      metadata, parse_trainer_state(rank_0_state, "rank 0").dataset_metadata, "on rank 0");
  if (!data_mismatch.empty())
    fail_input("rank {}: {}; use the same data on all ranks", group.rank(), data_mismatch);
  group.barrier();
}

RunInfo make_run_info(const Recipe& recipe, const Datasets& data, const RankContext& rank) {
  const DatasetMetadata& metadata = data.metadata;
  const Device device = recipe.engine.get_device(rank.rank_info.local_rank);
  validate_against_rank_0(recipe, metadata, device, rank.process_group);
  const int default_thread_count = device.is_cuda() ? 1 : get_cores_per_rank(rank.rank_info.local_world_size);
  RunInfo run_info{
      .dataset_info = {.fields = metadata.fields,
                       .sample_count = metadata.train.sample_count,
                       .class_count = std::ssize(metadata.class_names),
                       .channel_count = metadata.view_channel_count > 0 ? metadata.view_channel_count
                                                                        : metadata.channel_count,
                       .view_count = static_cast<int>(make_views(recipe.data.views, "data.views").size()),
                       .class_names = metadata.class_names,
                       .is_right_to_left = is_text_right_to_left(recipe.data.source_options.text_direction,
                                                                 parse_yaml(metadata.inferred_options, "")),
                       .training_set = data.train},
      .global_batch_size = recipe.global_batch_size,
      .batches_per_epoch = std::max<int64_t>(1, metadata.train.sample_count / recipe.global_batch_size),
      .epoch_count = recipe.epoch_count,
      .seed = static_cast<uint64_t>(recipe.seed),
      .device = device,
      .thread_count = recipe.thread_count > 0 ? recipe.thread_count : default_thread_count,
      .view_size = metadata.view_size,
      .normalization = extract_normalization(recipe.data.val_views, recipe.data.views)};
  if (data.train) run_info.load_example_batch = std::bind_front(load_example_batch, data.train, recipe.data);
  return run_info;
}

std::string read_cpu_name() {
  std::ifstream file("/proc/cpuinfo");
  for (std::string line; std::getline(file, line);) {
    if (line.starts_with("model name")) return line.substr(std::min(line.find(':') + 2, line.size()));
  }
  return "unknown";
}

}  // namespace

Session::Session(const Recipe& recipe, const Datasets& data, const RankContext& rank)
    : recipe_(recipe),
      data_(data),
      rank_(rank),
      run_info_(make_run_info(recipe, data, rank)),
      model_(recipe.engine, run_info_, rank.process_group),
      loader_options_(recipe.data.loader_options) {
  model_.configure_loader(loader_options_);
  loader_options_.ignore_index = get_default_ignore_index(
      std::max<int64_t>(recipe.data.source_options.masks.class_count, std::ssize(data.metadata.class_names)));
  loader_options_.sampler = {
      .seed = run_info_.seed, .rank = rank.process_group.rank(), .world_size = rank.process_group.size()};
  if (loader_options_.thread_count == 0) {
    // On the CPU, the loader and the model alternate on the same cores. Driving a GPU needs one dedicated
    // core.
    loader_options_.thread_count = std::max(
        1, get_cores_per_rank(rank.rank_info.local_world_size) - (run_info_.device.is_cuda() ? 1 : 0));
  }
  rank.report_progress();
}

Loader& Session::get_training_loader() {
  if (training_loader_) return *training_loader_;
  LoaderOptions options = loader_options_;
  options.sampler.batch_size = recipe_.global_batch_size;
  options.sampler.shuffle = true;
  options.sampler.drop_last = true;
  if (recipe_.data.balances_classes) options.sampler.weights = compute_balanced_weights(*data_.train);
  training_loader_ =
      std::make_unique<Loader>(data_.train, make_views(recipe_.data.views, "data.views"), options);
  return *training_loader_;
}

std::unique_ptr<Loader> Session::make_prediction_loader(const SourcePtr& source) const {
  LoaderOptions options = loader_options_;
  options.sampler = {.seed = run_info_.seed};
  // The prediction for a substitute sample would be attributed to the corrupt image.
  options.on_error = OnError::raise;
  options.cache_bytes = 0;
  options.prefetches_next_epoch = false;
  options.thread_count = std::min<int64_t>(options.thread_count, source->size());
  return make_evaluation_loader(source, options);
}

std::unique_ptr<Loader> Session::make_evaluation_loader(const SourcePtr& source,
                                                        LoaderOptions options) const {
  // On the CPU, smaller batches keep the activations in the cache.
  constexpr int64_t cpu_batch_pixel_count = 1 << 20;
  int64_t max_batch_size = 256;
  if (!run_info_.device.is_cuda()) {
    max_batch_size = std::clamp<int64_t>(
        cpu_batch_pixel_count / std::max<int64_t>(run_info_.view_size.get_area(), 1), 1, max_batch_size);
  }
  options.sampler.batch_size =
      recipe_.data.val_batch_size.value_or(std::min(recipe_.global_batch_size, max_batch_size));
  options.sampler.sharding_mode = ShardingMode::batch_per_rank;
  options.sampler.group_by_width = true;
  std::vector<TransformList> views = make_views(recipe_.data.val_views, "data.val_views");
  if (source->get_channel_count() != data_.metadata.channel_count) {
    const TransformList channel_conversion =
        make_view(parse_yaml(data_.metadata.channel_count == 1 ? "[Grayscale]" : "[RGB]", ""), "");
    for (TransformList& view : views) view.insert(view.begin(), channel_conversion.front());
  }
  return std::make_unique<Loader>(source, std::move(views), options);
}

EvaluationResult Session::evaluate(const ProgressCallback& on_progress, bool allows_model_selection) {
  if (!data_.val) return {};
  if (!validation_loader_) {
    validation_loader_ = make_evaluation_loader(data_.val, loader_options_);
    if (recipe_.engine.task.needs_feature_bank)
      bank_loader_ = make_evaluation_loader(data_.train, loader_options_);
  }
  const int64_t total_count = validation_loader_->get_sampler().get_steps_per_epoch() +
                              (bank_loader_ ? bank_loader_->get_sampler().get_steps_per_epoch() : 0);
  int64_t completed_count = 0;
  return evaluate_model(model_, *validation_loader_, bank_loader_.get(), allows_model_selection, [&] {
    rank_.report_progress();
    on_progress(++completed_count, total_count);
  });
}

void Session::visit_training_set(const ProgressCallback& on_progress) {
  LoaderOptions options = loader_options_;
  options.cache_bytes = 0;
  options.prefetches_next_epoch = false;
  const std::unique_ptr<Loader> loader = make_evaluation_loader(data_.train, options);
  int64_t completed_count = 0;
  run_training_set_pass(model_, *loader, [&] {
    rank_.report_progress();
    on_progress(++completed_count, loader->get_sampler().get_steps_per_epoch());
  });
}

std::vector<std::string> Session::take_warnings() {
  std::string local_warnings;
  const auto add_warning = [&](const std::string& warning) {
    if (!reported_warnings_.contains(warning)) local_warnings += warning + '\0';
  };
  for (const Loader* loader : {training_loader_.get(), validation_loader_.get(), bank_loader_.get()}) {
    if (loader == nullptr) continue;
    for (const SkippedSample& sample : loader->get_skipped_samples())
      add_warning("skipped: " + sample.reason);
  }
  for (const auto& [is_training, sample_index, message] : model_.take_warnings())
    add_warning(fmt::format("{}: {}", (is_training ? data_.train : data_.val)->get_sample_name(sample_index),
                            message));
  for (const std::string& warning : engine_ ? engine_->take_warnings() : std::vector<std::string>())
    add_warning(warning);
  if (const CollatedDataset* dataset = training_loader_ ? data_.train->get_collated_dataset() : nullptr;
      dataset != nullptr && rank_.process_group.size() > 1 && dataset->depends_on_batch()) {
    add_warning(
        "collate_fn pads to its batch's largest image or draws random numbers, so the result depends on the "
        "number of processes, each of which collates its own samples; do that in __getitem__ instead");
  }
  std::vector<std::string> warnings;
  for (const std::string& rank_warnings : rank_.process_group.all_gather(local_warnings)) {
    std::istringstream stream(rank_warnings);
    for (std::string warning; std::getline(stream, warning, '\0');) {
      if (reported_warnings_.insert(warning).second) warnings.push_back(warning);
    }
  }
  return warnings;
}

ConfigNode Session::get_description() const {
  utsname system_info{};
  uname(&system_info);
  ConfigNode description;
  description["headrace"] = ConfigNode::make_scalar(HEADRACE_VERSION);
  merge_config(description, model_.get_description());
  description["system"] = ConfigNode::make_scalar(
      fmt::format("{} {} {}", system_info.sysname, system_info.release, system_info.machine));
  description["cpu"] = ConfigNode::make_scalar(read_cpu_name());
  for (const auto& [key, count] : std::initializer_list<std::pair<const char*, int64_t>>{
           {"cores", get_usable_core_count()},
           {"processes", rank_.process_group.size()},
           {"model_threads", run_info_.thread_count},
           {"loader_threads", loader_options_.thread_count},
           {"train_samples", data_.metadata.train.sample_count},
           {"val_samples", data_.metadata.val.sample_count}}) {
    description[key] = ConfigNode::make_scalar(std::to_string(count));
  }
  return description;
}

}  // namespace headrace
