// Selects the reader of a segmentation dataset, and implements the source whose masks are image files.

#include "data/sources/segmentation/mask_dataset.hpp"

#include "core/error.hpp"
#include "core/hash.hpp"
#include "core/text/strings.hpp"
#include "data/sources/file_source.hpp"
#include "data/sources/forwarding_source.hpp"
#include "data/sources/records/shard_discovery.hpp"
#include "data/sources/segmentation/mask_pairs.hpp"
#include "data/sources/segmentation/shape_source.hpp"

namespace headrace {
namespace {

namespace fs = std::filesystem;
using StringList = std::vector<std::string>;

class MaskFileSource : public ForwardingSource {
 public:
  MaskFileSource(const MaskSplit& split, ImageMaskPairs pairs, const SourceOptions& options)
      : MaskFileSource(make_file_source(split.image_directory, std::move(pairs.images), {}, {}),
                       make_file_source(split.mask_directory, std::move(pairs.masks), {}, {}), split,
                       std::move(pairs.warnings), std::move(pairs.splits), options) {}

  MaskFileSource(SourcePtr images, SourcePtr masks, const MaskSplit& split, StringList warnings,
                 StringList splits, const SourceOptions& options)
      : ForwardingSource(std::move(images)),
        masks_(std::move(masks)),
        label_mapper_(
            options, split.root,
            {split.mask_directory.empty() ? split.list_path : split.mask_directory, masks_->size(),
             [this](int64_t index, Buffer& buffer) { return masks_->read_sample(index, buffer).image.file; },
             [this](int64_t index) { return masks_->get_sample_name(index); }},
            split.labels),
        warnings_(std::move(warnings)),
        splits_(std::move(splits)) {
    std::ranges::copy(label_mapper_.get_warnings(), std::back_inserter(warnings_));
  }

  TargetFields get_target_fields() const override { return {.has_mask = true}; }
  ConfigNode get_inferred_options() const override { return label_mapper_.get_inferred_options(); }
  const StringList& get_class_names() const override { return label_mapper_.get_class_names(); }
  StringList get_warnings() const override { return warnings_; }
  StringList get_splits() const override { return splits_; }
  uint64_t compute_fingerprint() const override {
    return Hasher().add(parent().compute_fingerprint()).add(label_mapper_.compute_fingerprint()).value();
  }

  // A relabeled mask often keeps its file size, and mask files are small, so their bytes are hashed.
  StorageHash hash_storage(int64_t index) const override {
    Buffer buffer;
    const ByteSpan mask = masks_->read_sample(index, buffer).image.file;
    return {"files_and_masks", Hasher().add(parent().hash_storage(index).value).add(mask).value()};
  }

  Sample read_sample(int64_t index, Buffer& buffer) const override {
    thread_local Buffer image_buffer;
    thread_local Buffer mask_buffer;
    const ByteSpan image = parent().read_sample(index, image_buffer).image.file;
    const ByteSpan mask = masks_->read_sample(index, mask_buffer).image.file;
    try {
      return label_mapper_.make_sample(image, mask, buffer);
    } catch (const InputError& error) {
      fail_input("{}: {}", masks_->get_sample_name(index), error.what());
    }
  }

 private:
  SourcePtr masks_;
  MaskLabelMapper label_mapper_;
  StringList warnings_;
  StringList splits_;
};

SourcePtr open_mask_layout(const fs::path& path, const MaskLayout& layout, const SourceOptions& options) {
  StringList splits;
  for (const char* name : {"val", "test"}) {
    if (layout.splits.contains(name)) splits.emplace_back(name);
  }
  // A path without splits is used for whichever split is requested.
  const bool has_splits = layout.has_named_training_split || !splits.empty();
  const auto split = layout.splits.find(has_splits ? options.split : "train");
  if (split == layout.splits.end())
    fail_input("{} has no {} split with masks; pass the path of that split's images, or of their list",
               path.string(), options.split);
  ImageMaskPairs pairs = pair_files(split->second);
  pairs.splits = std::move(splits);
  return std::make_shared<MaskFileSource>(split->second, std::move(pairs), options);
}

bool is_mask_file(const MaskSplit& split, const fs::path& path) {
  if (split.mask_directory == split.image_directory)
    return strip_extension(path.native()).ends_with(split.mask_suffix);
  return path.native().starts_with((split.mask_directory / "").native());
}

}  // namespace

bool is_mask_dataset(const fs::path& path, const SourceOptions& options) {
  if (options.required_fields.has_boxes || options.required_fields.has_text) return false;
  const bool expects_masks = options.required_fields.has_mask;
  if (!expects_masks && !options.annotations_path.empty()) return false;
  if (detect_explicit_mask_directory(path, options) || detect_mask_layout(path, expects_masks) ||
      is_pair_list(path, options))
    return true;
  if (!options.required_fields.has_label && options.annotations_path.empty() &&
      detect_competition_layout(path, options.masks))
    return true;
  return expects_masks && !records::is_sharded_dataset(path) &&
         (is_labelme_directory(path) || is_coco_dataset(path, options));
}

SourcePtr open_mask_dataset(const fs::path& path, const SourceOptions& options) {
  if (const auto layout = detect_explicit_mask_directory(path, options))
    return open_mask_layout(path, *layout, options);
  if (!options.annotations_path.empty() && is_coco_dataset(path, options))
    return open_coco_masks(path, options);
  if (const auto layout = detect_mask_layout(path, /*expects_masks=*/true, options.masks))
    return open_mask_layout(path, *layout, options);
  if (const auto layout = detect_competition_layout(path, options.masks))
    return open_mask_layout(path, *layout, options);
  if (is_pair_list(path, options)) {
    return std::make_shared<MaskFileSource>(
        MaskSplit{.root = fs::absolute(path).parent_path(), .list_path = path}, read_pair_list(path, options),
        options);
  }
  if (is_labelme_directory(path)) return open_labelme_masks(path, options);
  if (is_coco_dataset(path, options)) return open_coco_masks(path, options);
  fail_input(
      "{} contains no masks; pass a directory with images/ and masks/, a list of image and mask paths, or "
      "COCO or LabelMe annotations",
      path.string());
}

SourcePtr make_mask_source(const fs::path& path, SourcePtr images, SourcePtr masks,
                           const SourceOptions& options) {
  const MaskSplit split{.root = fs::is_directory(path) ? path : fs::absolute(path).parent_path(),
                        .list_path = path};
  return std::make_shared<MaskFileSource>(std::move(images), std::move(masks), split, StringList(),
                                          StringList(), options);
}

SourcePtr open_images_without_masks(const fs::path& directory) {
  const auto layout = detect_mask_layout(directory, /*expects_masks=*/true);
  if (!layout) return nullptr;
  const StringTable files = list_files_recursively(layout->image_root);
  StringTable images;
  for (int64_t i = 0; i < files.size(); ++i) {
    const fs::path path = layout->image_root / files[i];
    if (has_image_extension(files[i]) && std::ranges::none_of(layout->splits, [&](const auto& entry) {
          return is_mask_file(entry.second, path);
        }))
      images.add(files[i]);
  }
  if (images.size() == 0) fail_input("{} contains no images; add some", layout->image_root.string());
  return make_file_source(layout->image_root, std::move(images), {}, {});
}

}  // namespace headrace
