#include "data/sources/records/record_source.hpp"

#include <fmt/format.h>

#include "core/error.hpp"
#include "core/hash.hpp"
#include "data/sources/common/class_labels.hpp"
#include "data/sources/records/boxes.hpp"
#include "data/sources/records/shard_index.hpp"
#include "data/sources/segmentation/mask_label_mapper.hpp"
#include "data/sources/text/text_source.hpp"

namespace headrace::records {
namespace {

namespace fs = std::filesystem;
using StringList = std::vector<std::string>;

// The first batch waits for an entire block, so a larger one is not worth its better shuffle.
constexpr int64_t max_default_shards_per_block = 32;

int64_t choose_shards_per_block(const SourceOptions& options, const ShardStreaming& streaming) {
  return options.records.shards_per_block.value_or(
      Options(options.inferred_options)
          .get<int64_t>("shards_per_block",
                        std::min(streaming.max_shards_per_block, max_default_shards_per_block), "", {0}));
}

// A source of the images of all shards, with their labels or masks.
class RecordSource : public Source, public Shardable {
 public:
  RecordSource(ShardIndex index, const ShardSet& shard_set, const SourceOptions& options)
      : schema_(std::move(index.schema)),
        shards_(std::move(index.shards)),
        hold_(std::move(index.hold)),
        streaming_(std::move(index.streaming)),
        shards_per_block_(choose_shards_per_block(options, streaming_)),
        warnings_(shard_set.warnings),
        splits_(shard_set.splits),
        is_training_split_(options.split == "train") {
    for (Shard& shard : shards_) {
      shard_offsets_.push_back(shard_offsets_.back() + std::ssize(shard.record_offsets));
      labels_.insert(labels_.end(), shard.labels.begin(), shard.labels.end());
      shard.labels = std::vector<int64_t>();
    }
    const fs::path directory = shard_set.files.front().parent_path();
    if (schema_.fields().has_label) resolve_class_names(directory, options);
    if (!schema_.fields().has_mask) return;
    const auto read_mask = [this](int64_t sample_index, Buffer& buffer) {
      const auto [shard, record_index] = locate_record(sample_index);
      return schema_.require_feature(shard->read_record(record_index, buffer), FeatureRole::mask).get_bytes();
    };
    const auto get_mask_name = [this](int64_t sample_index) {
      return RecordSource::get_sample_name(sample_index);
    };
    label_mapper_.emplace(options, directory,
                          MaskFiles{directory, shard_offsets_.back(), read_mask, get_mask_name});
    class_names_ = label_mapper_->get_class_names();
    std::ranges::copy(label_mapper_->get_warnings(), std::back_inserter(warnings_));
  }

  int64_t size() const override { return shard_offsets_.back(); }
  TargetFields get_target_fields() const override {
    return {.has_label = schema_.fields().has_label, .has_mask = schema_.fields().has_mask};
  }
  ConfigNode get_inferred_options() const override {
    return label_mapper_ ? label_mapper_->get_inferred_options() : ConfigNode();
  }
  const StringList& get_class_names() const override { return class_names_; }
  int64_t get_label(int64_t index) const override { return labels_.empty() ? 0 : labels_[index]; }
  StringList get_warnings() const override { return warnings_; }
  StringList get_splits() const override { return splits_; }

  std::string get_sample_name(int64_t index) const override {
    const auto [shard, record_index] = locate_record(index);
    return shard->get_record_name(record_index);
  }

  Sample read_sample(int64_t index, Buffer& buffer) const override {
    thread_local Buffer record_buffer;
    const auto [shard, record_index] = locate_record(index);
    try {
      const Features features = shard->read_record(record_index, label_mapper_ ? record_buffer : buffer);
      // The targets were read when the source was opened. A replaced shard can have the same size and
      // timestamp.
      if (!shard->target_hashes.empty() &&
          hash_targets(features, schema_) != shard->target_hashes[record_index])
        fail_input("the shard has changed since it was opened, and this record has a different target");
      const ByteSpan image = schema_.require_feature(features, FeatureRole::image).get_bytes();
      if (label_mapper_)
        return label_mapper_->make_sample(
            image, schema_.require_feature(features, FeatureRole::mask).get_bytes(), buffer);
      return {.image = {.file = image}, .targets = {.label = get_label(index)}};
    } catch (const InputError& error) {
      fail_input("{}: {}", shard->get_record_name(record_index), error.what());
    }
  }

  uint64_t compute_fingerprint() const override {
    Hasher hasher;
    for (const Shard& shard : shards_) hasher.add(shard.hash);
    for (const int64_t label : labels_) hasher.add(label);
    if (shards_per_block_ > 0 && is_training_split_) hasher.add(shards_per_block_);
    return hasher.add(label_mapper_ ? label_mapper_->compute_fingerprint() : 0).value();
  }

  std::optional<ShardLayout> get_shard_layout() const override {
    ShardLayout layout{.shards_per_block = shards_per_block_, .streaming = streaming_};
    for (int32_t index = 0; index < std::ssize(shards_); ++index) {
      layout.record_counts.push_back(std::ssize(shards_[index].record_offsets));
      layout.shard_indices.resize(shard_offsets_[index + 1], index);
    }
    return layout;
  }

 private:
  std::pair<const Shard*, int64_t> locate_record(int64_t index) const {
    const auto shard_index = std::ranges::upper_bound(shard_offsets_, index) - shard_offsets_.begin() - 1;
    return {&shards_[shard_index], index - shard_offsets_[shard_index]};
  }

  void resolve_class_names(const fs::path& directory, const SourceOptions& options) {
    class_names_ = options.class_names;
    if (!class_names_.empty()) {
      const auto invalid_label_it =
          std::ranges::find_if(labels_, [&](int64_t label) { return label >= std::ssize(class_names_); });
      if (invalid_label_it == labels_.end()) return;
      fail_input("{} has the label {}, but there are {} classes; use datasets with the same classes",
                 get_sample_name(invalid_label_it - labels_.begin()),
                 *invalid_label_it + options.records.first_label, class_names_.size());
    }
    class_names_ = make_numeric_class_names(labels_);
    if (StringList names = find_class_names(directory); names.size() >= class_names_.size())
      class_names_ = std::move(names);
    if (options.records.first_label == 0 && std::ranges::min(labels_) == 1)
      warnings_.emplace_back("no record has the label 0; if the labels start at 1, set first_label to 1");
  }

  Schema schema_;
  std::vector<Shard> shards_;
  std::shared_ptr<const CacheHold> hold_;
  ShardStreaming streaming_;
  int64_t shards_per_block_;
  std::vector<int64_t> shard_offsets_{0};  // Each shard's first sample index, then the total count.
  std::vector<int64_t> labels_;
  StringList class_names_;
  std::optional<MaskLabelMapper> label_mapper_;
  StringList warnings_;
  StringList splits_;
  bool is_training_split_;
};

Transcripts extract_transcripts(std::vector<Shard>& shards) {
  Transcripts transcripts;
  for (Shard& shard : shards) {
    const StringTable texts = std::exchange(shard.texts, {});
    for (int64_t record_index = 0; record_index < texts.size(); ++record_index)
      transcripts.add("", texts[record_index], shard.get_record_name(record_index));
  }
  return transcripts;
}

}  // namespace

RecordOptions parse_record_options(Options& options) {
  RecordOptions record_options;
  const std::string help =
      fmt::format("for TFRecord and WebDataset: the feature key of any of {}", fmt::join(role_names, ", "));
  const ConfigNode keys_node = options.get_raw("keys", help);
  if (keys_node.kind == ConfigNode::Kind::scalar)
    options.reject_value("keys", "write it as {image: KEY, label: KEY}");
  Options keys(keys_node, options.get_full_key("keys"));
  for (const std::string_view role : role_names) {
    if (const auto key = keys.get_optional<std::string>(role, "")) record_options.keys.emplace(role, *key);
  }
  keys.reject_unknown_keys();
  record_options.first_label =
      options
          .get_optional<int64_t>(
              "first_label", "the label value that records store for the first class; by default 0", {0, 1e6})
          .value_or(0);
  record_options.shards_per_block =
      options.get_optional<int64_t>("shards_per_block",
                                    "shuffles within blocks of this many shards; 0 shuffles globally, which "
                                    "is the default unless remote shards exceed the cache limit",
                                    {0, 1e6});
  return record_options;
}

SourcePtr open_shards(const fs::path& path, const SourceOptions& options) {
  ShardSet shard_set = find_shards(path, options.split);
  ShardIndex index = index_shards(shard_set.files, options);
  return make_shard_source(path, std::move(shard_set), std::move(index), options);
}

SourcePtr make_shard_source(const fs::path& path, ShardSet shard_set, ShardIndex index,
                            const SourceOptions& options) {
  for (const Shard& shard : index.shards) {
    const std::string_view format = shard.shard_format->name;
    const std::string_view expected_format =
        options.format == "auto" ? index.shards.front().shard_format->name : options.format;
    if (format != expected_format)
      fail_input("{} is a {} shard, but {} shards are expected; select one format with a glob", shard.path,
                 format, expected_format);
  }
  const TargetFields fields = index.schema.fields();
  if (!fields.has_label && !fields.has_mask && !fields.has_boxes && !fields.has_text &&
      index.keys.size() > 1) {
    shard_set.warnings.push_back(
        fmt::format("no label, mask or boxes are read; set the option `keys` to select from {}",
                    fmt::join(index.keys, ", ")));
  }
  if (fields.has_boxes) {
    DetectionAnnotations annotations =
        extract_annotations(index.shards, shard_set.files.front().parent_path());
    annotations.remap_classes(options.class_names);
    std::ranges::copy(shard_set.warnings, std::back_inserter(annotations.warnings));
    annotations.splits = shard_set.splits;
    return make_detection_source(std::move(annotations),
                                 std::make_shared<RecordSource>(std::move(index), shard_set, options));
  }
  Transcripts transcripts = extract_transcripts(index.shards);
  transcripts.warnings = shard_set.warnings;
  auto images = std::make_shared<RecordSource>(std::move(index), shard_set, options);
  return fields.has_text ? make_text_source(path, images, std::move(transcripts), options) : images;
}

}  // namespace headrace::records
