#pragma once

#include "data/sources/prefetch_hint.hpp"
#include "data/sources/shard_layout.hpp"
#include "data/sources/source.hpp"

namespace headrace {

/// The base class of a source that wraps another one. Each method forwards to the parent.
class ForwardingSource : public Source, public Prefetchable, public Shardable {
 public:
  explicit ForwardingSource(SourcePtr parent) : parent_(std::move(parent)) {}

  int64_t size() const override { return parent_->size(); }
  TargetFields get_target_fields() const override { return parent_->get_target_fields(); }
  int get_channel_count() const override { return parent_->get_channel_count(); }
  IntensityRange get_value_range(SampleType type) const override { return parent_->get_value_range(type); }
  ConfigNode get_inferred_options() const override { return parent_->get_inferred_options(); }
  const std::vector<std::string>& get_class_names() const override { return parent_->get_class_names(); }
  std::vector<int64_t> get_class_ids() const override { return parent_->get_class_ids(); }
  std::vector<std::string> get_warnings() const override { return parent_->get_warnings(); }
  std::vector<std::string> get_splits() const override { return parent_->get_splits(); }
  uint64_t compute_fingerprint() const override { return parent_->compute_fingerprint(); }
  const CollatedDataset* get_collated_dataset() const override { return parent_->get_collated_dataset(); }

  int64_t get_dataset_index(int64_t index) const override {
    return parent_->get_dataset_index(to_parent_index(index));
  }
  int64_t get_label(int64_t index) const override { return parent_->get_label(to_parent_index(index)); }
  std::vector<Box> get_boxes(int64_t index) const override {
    return parent_->get_boxes(to_parent_index(index));
  }
  std::string get_text(int64_t index) const override { return parent_->get_text(to_parent_index(index)); }
  Targets get_targets(int64_t index) const override { return parent_->get_targets(to_parent_index(index)); }
  std::optional<ImageId> get_image_id(int64_t index) const override {
    return parent_->get_image_id(to_parent_index(index));
  }
  std::string get_sample_name(int64_t index) const override {
    return parent_->get_sample_name(to_parent_index(index));
  }
  std::string get_output_name(int64_t index) const override {
    return parent_->get_output_name(to_parent_index(index));
  }
  Sample read_sample(int64_t index, Buffer& buffer) const override {
    return parent_->read_sample(to_parent_index(index), buffer);
  }
  StorageHash hash_storage(int64_t index) const override {
    return parent_->hash_storage(to_parent_index(index));
  }

  std::shared_ptr<void> prefetch_samples(const IndexProvider& get_indices) const override {
    return headrace::prefetch_samples(*parent_, [&] {
      std::vector<int64_t> indices = get_indices();
      for (int64_t& index : indices) index = to_parent_index(index);
      return indices;
    });
  }

  std::optional<ShardLayout> get_shard_layout() const override {
    std::optional<ShardLayout> layout = find_shard_layout(*parent_);
    if (!layout) return {};
    std::vector<int32_t> shard_indices(size());
    for (int64_t index = 0; index < size(); ++index)
      shard_indices[index] = layout->shard_indices[to_parent_index(index)];
    layout->shard_indices = std::move(shard_indices);
    return layout;
  }

 protected:
  const Source& parent() const { return *parent_; }
  /// Returns the parent's index of this source's sample `index`.
  virtual int64_t to_parent_index(int64_t index) const { return index; }

 private:
  SourcePtr parent_;
};

}  // namespace headrace
