#include "train/data_module.hpp"

#include <algorithm>
#include <array>

#include "core/error.hpp"
#include "core/hash.hpp"
#include "core/parallel_for.hpp"
#include "core/url.hpp"
#include "data/sources/common/class_labels.hpp"
#include "data/sources/common/directory_names.hpp"
#include "data/sources/common/directory_scan.hpp"
#include "data/sources/common/error_collector.hpp"
#include "data/sources/records/shard_discovery.hpp"
#include "data/sources/registry.hpp"
#include "data/sources/text/text_directory.hpp"
#include "data/validation/learnability.hpp"
#include "image/codecs/decoder.hpp"
#include "train/python_data.hpp"

namespace headrace {
namespace {

namespace fs = std::filesystem;

constexpr int64_t pixel_hash_count = 8;
constexpr int64_t sample_hash_count = 32;
constexpr int64_t max_storage_bucket_count = 128;
// Reading file metadata is latency-bound on a network file system, so this exceeds the usual cores per rank.
constexpr int64_t storage_thread_count = 16;
// A large dataset may have a few corrupt files, which the user repairs before resuming the run.
constexpr int64_t samples_per_repaired_file = 1000;
constexpr int64_t max_repaired_file_count = 16;

SourcePtr open_split(const DataConfig& config, std::string_view split,
                     const DatasetMetadata& training_metadata) {
  const fs::path path = config.get_path(split).value_or(*config.get_path("train"));
  const std::optional<CodeReference> code = config.get_code(split);
  std::error_code error;
  if (!(code && code->is_factory()) && !fs::exists(path, error) && !error && !records::is_pattern(path) &&
      !is_url(path.native())) {
    config.options.reject_value(split,
                                fmt::format("the path does not exist; set it with data.{}=PATH", split));
  }
  SourceOptions options = config.source_options;
  options.split = split;
  if (split != "train") options.class_names = training_metadata.class_names;
  options.inferred_options = parse_yaml(training_metadata.inferred_options, "");
  if (code) return open_python_dataset(*code, config, options);
  // An evaluation split that has a separate path must not use the training set's annotations.
  const auto annotations_path =
      split != "train" ? config.get_path(fmt::format("{}_annotations", split)) : std::nullopt;
  if (annotations_path || (split != "train" && config.get_path(split)))
    options.annotations_path = annotations_path.value_or("");
  // Transcription files next to the images are irrelevant to self-supervised tasks.
  if (options.format == "auto" && !has_targets_other_than(options.required_fields, {}) &&
      fs::is_directory(path) && has_transcriptions(path) &&
      find_split_directories(list_directory(path).directories).empty())
    options.format = "folder";
  return open_source(path, options);
}

SourcePtr limit_sample_count(SourcePtr source, std::optional<int64_t> limit) {
  if (!limit || *limit >= source->size()) return source;
  // The seed is fixed, so that runs with different seeds use the same samples.
  return split_randomly(source, std::array{*limit}, 0).front();
}

/// Returns the training set, and the validation set that `val_fraction` holds out, which may be null.
std::pair<SourcePtr, SourcePtr> open_and_split(const DataConfig& config, const std::string& stored_options) {
  const SourcePtr source = open_split(config, "train", {.inferred_options = stored_options});
  if (!is_held_out(config, source->get_splits())) return {limit_sample_count(source, config.limit), nullptr};
  // The seed is fixed, so that runs with different seeds are evaluated on the same samples.
  const auto [training_set, validation_set] = split_stratified(source, config.val_fraction, 0);
  if (validation_set->size() == 0) {
    config.options.reject_value("val_fraction",
                                fmt::format("it holds out none of the {} samples of data.train, since each "
                                            "class must keep one; raise it, or set it to 0",
                                            source->size()));
  }
  return {limit_sample_count(training_set, config.limit),
          limit_sample_count(validation_set, config.val_limit)};
}

void hash_pixel_rows(Hasher& hasher, const ImageView& pixels) {
  for (int y = 0; y < pixels.region.height; ++y)
    hasher.add(ByteSpan(pixels.at(0, y), pixels.get_row_bytes()));
}

// Without `is_complete`, the hash is the one in checkpoint format 1, which covers only 8-bit images.
uint64_t hash_pixels(const Source& source, int64_t index, bool is_complete = false) {
  Buffer buffer;
  Decoder decoder;
  Hasher hasher;
  try {
    const Sample sample = source.read_sample(index, buffer);
    const Size size = decoder.open(sample.image);
    if (!is_complete && decoder.get_sample_type() != SampleType::uint8) return 0;
    hash_pixel_rows(hasher, decoder.decode(Rect::from_size(size)));
    if (is_complete) hash_pixel_rows(hasher, sample.targets.mask);
  } catch (const InputError&) {
    return 0;  // The loader handles the error according to data.on_error.
  }
  return hasher.value();
}

StorageHash hash_storage(const Source& source, int64_t index) {
  try {
    return source.hash_storage(index);
  } catch (const InputError&) {
    return {};  // The loader handles the error according to data.on_error.
  }
}

// Adds the hashes that are compared only for training, since computing them accesses every file.
void add_content_hashes(const Source& source, DatasetFingerprint& fingerprint) {
  const int64_t sample_count = source.size();
  const int64_t hashed_count = std::min(sample_count, sample_hash_count);
  for (int64_t i = 0; i < hashed_count; ++i) {
    const int64_t index = (2 * i + 1) * sample_count / (2 * hashed_count);
    fingerprint.sample_hashes.push_back(hash_pixels(source, index, /*is_complete=*/true));
    if (fingerprint.storage_kind.empty()) fingerprint.storage_kind = hash_storage(source, index).kind;
  }
  if (fingerprint.storage_kind.empty()) return;

  const int64_t bucket_count = std::min(sample_count, max_storage_bucket_count);
  fingerprint.storage_hashes.resize(bucket_count);
  parallel_for(bucket_count, storage_thread_count, [&](int, int64_t bucket) {
    Hasher hasher;
    for (int64_t index = bucket; index < sample_count; index += bucket_count)
      hasher.add(hash_storage(source, index).value);
    fingerprint.storage_hashes[bucket] = static_cast<uint32_t>(hasher.add(0).value());
  });
}

}  // namespace

bool is_held_out(const DataConfig& config, const std::vector<std::string>& split_names) {
  return config.val_fraction > 0 && !config.get_path("val") && std::ranges::count(split_names, "val") == 0;
}

std::string describe_data_difference(const DatasetMetadata& actual, const DatasetMetadata& expected,
                                     std::string_view expected_location) {
  for (const auto& [key, split] :
       {std::pair{"data.train", &DatasetMetadata::train}, {"data.val", &DatasetMetadata::val}}) {
    const DatasetFingerprint& actual_split = actual.*split;
    const DatasetFingerprint& expected_split = expected.*split;
    if (actual_split.sample_count != expected_split.sample_count) {
      return fmt::format("{} has {} samples, but {} {}", key, actual_split.sample_count,
                         expected_split.sample_count, expected_location);
    }
    if (actual_split.source_hash != expected_split.source_hash)
      return fmt::format("{} has different samples or labels than {}", key, expected_location);
    const auto is_hash_compatible = [](uint64_t a, uint64_t b) { return a == b || a == 0 || b == 0; };
    if (!std::ranges::equal(actual_split.pixel_hashes, expected_split.pixel_hashes, is_hash_compatible)) {
      return fmt::format("{} has different pixels than {}", key, expected_location);
    }
    if (!actual_split.sample_hashes.empty() && !expected_split.sample_hashes.empty() &&
        !std::ranges::equal(actual_split.sample_hashes, expected_split.sample_hashes, is_hash_compatible)) {
      return fmt::format("{} has different pixels{} than {}", key, actual.fields.has_mask ? " or masks" : "",
                         expected_location);
    }
    const int64_t changed_count = count_changed_files(actual_split, expected_split);
    if (changed_count >
        std::min(actual_split.sample_count / samples_per_repaired_file, max_repaired_file_count))
      return fmt::format("{} has different file contents than {}, in at least {} sample(s)", key,
                         expected_location, changed_count);
  }
  return "";
}

int64_t count_changed_files(const DatasetFingerprint& first, const DatasetFingerprint& second) {
  if (first.storage_kind != second.storage_kind) return 0;
  int64_t count = 0;
  for (size_t i = 0; i < std::min(first.storage_hashes.size(), second.storage_hashes.size()); ++i)
    count += first.storage_hashes[i] != second.storage_hashes[i] ? 1 : 0;
  return count;
}

std::string describe_inferred_options(const DatasetMetadata& metadata) {
  const ConfigNode options = parse_yaml(metadata.inferred_options, "");
  std::string message;
  for (size_t i = 0; i < options.keys.size(); ++i) {
    // A key with a dot names its own section, and one that starts with an underscore is not an option.
    const std::string& key = options.keys[i];
    if (key.starts_with('_')) continue;
    message +=
        fmt::format("{} {}{}={}", message.empty() ? "inferred from data.train:" : ",",
                    key.find('.') == std::string::npos ? "data." : "", key, to_inline_yaml(options.items[i]));
  }
  return message;
}

SourcePtr open_training_set(const DataConfig& config, const std::string& stored_options) {
  return open_and_split(config, stored_options).first;
}

SourcePtr open_evaluation_set(const DataConfig& config, std::string_view split,
                              const DatasetMetadata& training_metadata) {
  if (split == "val" && is_held_out(config, training_metadata.split_names))
    return open_and_split(config, training_metadata.inferred_options).second;
  if (!config.get_path(split) && std::ranges::count(training_metadata.split_names, split) == 0)
    return nullptr;
  SourcePtr source;
  try {
    source = open_split(config, split, training_metadata);
  } catch (const InputErrors&) {
    throw;  // Each of these names its file.
  } catch (const InputError& error) {
    if (config.get_path(split)) throw;
    fail_input(
        "the {0} split of data.train: {1} (to use another set, or none, set data.{0}, or set data.train to "
        "the training split itself)",
        split, error.what());
  }
  const auto& class_names = source->get_class_names();
  const bool has_same_classes =
      !training_metadata.fields.has_label ||
      std::ranges::mismatch(class_names, training_metadata.class_names).in1 == class_names.end();
  // The batches of a dataset with its own transforms go to the model without passing through a view.
  const bool is_collated = source->get_collated_dataset() != nullptr;
  const int expected_channel_count = is_collated && training_metadata.view_channel_count > 0
                                         ? training_metadata.view_channel_count
                                         : training_metadata.channel_count;
  const bool has_same_channels = source->get_channel_count() == expected_channel_count ||
                                 (is_collated && config.input_spec.accepts_python_batches);
  if (!has_same_classes || !has_same_channels) {
    const char* property_name = has_same_classes ? "channels" : "classes";
    config.options.reject_value(
        split,
        fmt::format("its {} differ from those of data.train; use a matching dataset, or set it to null",
                    property_name));
  }
  return split == "val" ? limit_sample_count(source, config.val_limit) : source;
}

DatasetFingerprint compute_dataset_fingerprint(const SourcePtr& source) {
  if (!source) return {};
  DatasetFingerprint fingerprint{source->size(), source->compute_fingerprint()};
  for (int64_t i = 0; i < pixel_hash_count; ++i) {
    fingerprint.pixel_hashes.push_back(hash_pixels(*source, i * source->size() / pixel_hash_count));
  }
  return fingerprint;
}

DatasetMetadata collect_dataset_metadata(const SourcePtr& training_set) {
  const ConfigNode inferred_options = training_set->get_inferred_options();
  return {.train = compute_dataset_fingerprint(training_set),
          .fields = training_set->get_target_fields(),
          .channel_count = training_set->get_channel_count(),
          .class_names = training_set->get_class_names(),
          .class_ids = training_set->get_class_ids(),
          .inferred_options = inferred_options.keys.empty() ? "{}" : to_inline_yaml(inferred_options),
          .split_names = training_set->get_splits()};
}

Datasets open_datasets(const DataConfig& config, const std::string& stored_options) {
  Datasets datasets;
  std::tie(datasets.train, datasets.val) = open_and_split(config, stored_options);
  datasets.metadata = collect_dataset_metadata(datasets.train);
  if (!stored_options.empty()) datasets.metadata.inferred_options = stored_options;
  measure_view_shape(datasets.train, config, datasets.metadata);
  if (!datasets.val) datasets.val = open_evaluation_set(config, "val", datasets.metadata);
  datasets.metadata.val = compute_dataset_fingerprint(datasets.val);
  add_content_hashes(*datasets.train, datasets.metadata.train);
  if (datasets.val) add_content_hashes(*datasets.val, datasets.metadata.val);
  return datasets;
}

void reject_unlearnable_data(const DataConfig& config, const Datasets& datasets) {
  for (const auto& [split, source] : {std::pair{"train", datasets.train}, {"val", datasets.val}}) {
    if (!source || !config.checks_learnability || source->get_collated_dataset() != nullptr) continue;
    const std::string cause =
        find_unlearnable_cause(*source, config.source_options.required_fields, source == datasets.train);
    if (!cause.empty())
      fail_input("data.{} cannot be used: {} (data.precheck=false skips this check)", split, cause);
  }
}

void measure_view_shape(const SourcePtr& training_set, const DataConfig& config, DatasetMetadata& metadata) {
  if (training_set->get_collated_dataset() != nullptr) {
    const Batch batch = load_collated_example(*training_set);
    if (batch.view_transforms.empty()) return;
    metadata.view_size = batch.view_transforms.front().original_size;
    metadata.view_channel_count = training_set->get_channel_count();
    return;
  }
  constexpr int64_t max_attempt_count = 8;
  for (int64_t index = 0; index < std::min<int64_t>(training_set->size(), max_attempt_count); ++index) {
    try {
      Loader loader(make_subset(training_set, {index}), make_views(config.views, "data.views"),
                    {.epoch_count = 1, .thread_count = 1, .prefetch_depth = 1, .cache_bytes = 0});
      const auto shape = loader.get_batch({}).views[0].shape;
      metadata.view_size = {static_cast<int>(shape[3]), static_cast<int>(shape[2])};
      metadata.view_channel_count = static_cast<int>(shape[1]);
      return;
    } catch (const InputError&) {
      continue;
    }
  }
}

}  // namespace headrace
