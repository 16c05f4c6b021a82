#include "data/sources/registry.hpp"

#include <fmt/format.h>

#include "core/error.hpp"
#include "core/url.hpp"
#include "data/remote/remote_dataset.hpp"
#include "data/sources/classification/cifar.hpp"
#include "data/sources/classification/idx.hpp"
#include "data/sources/classification/image_folder.hpp"
#include "data/sources/common/directory_scan.hpp"
#include "data/sources/detection/annotation_formats.hpp"
#include "data/sources/detection/layout_resolver.hpp"
#include "data/sources/pack/format.hpp"
#include "data/sources/pack/pack.hpp"
#include "data/sources/pixel_format.hpp"
#include "data/sources/records/record_source.hpp"
#include "data/sources/records/shard_discovery.hpp"
#include "data/sources/segmentation/mask_dataset.hpp"
#include "data/sources/split_root.hpp"
#include "data/sources/tables/containers/lmdb.hpp"
#include "data/sources/tables/containers/parquet.hpp"
#include "data/sources/tables/table_dataset.hpp"
#include "data/sources/text/text_direction.hpp"
#include "data/sources/text/text_directory.hpp"

namespace headrace {
namespace {

namespace fs = std::filesystem;
using namespace std::string_view_literals;

// The format `text` covers every layout of transcriptions.
SourcePtr open_text_dataset(const fs::path& path, const SourceOptions& options) {
  if (tables::probe_lmdb(path, options)) return tables::open_lmdb(path, options);
  if (tables::probe_parquet(path, options)) return tables::open_parquet(path, options);
  const bool is_table =
      tables::probe_table_file(path, options) || tables::probe_table_directory(path, options);
  return is_table ? tables::open_table_dataset(path, options) : open_text_directory(path, options);
}

bool has_prefix(const fs::path& path, std::string_view prefix) {
  return !fs::is_directory(path) && as_text(MappedFile(path).bytes()).starts_with(prefix);
}

bool probe_idx(const fs::path& path, const SourceOptions& /*options*/) {
  if (fs::is_directory(path)) return !find_idx_training_files(path).empty();
  return !records::is_sharded_dataset(path) && (has_prefix(path, "\0\0"sv) || has_prefix(path, "\x1f\x8b"));
}

bool probe_cifar(const fs::path& path, const SourceOptions& /*options*/) {
  return fs::is_directory(path) ? !find_cifar_training_files(path).empty()
                                : path.extension() == ".bin" && !records::is_sharded_dataset(path);
}

bool probe_pack(const fs::path& path, const SourceOptions& /*options*/) {
  return has_prefix(path, pack::magic);
}
bool probe_shards(const fs::path& path, const SourceOptions& /*options*/) {
  return records::is_sharded_dataset(path);
}

SourcePtr open_selected_format(const fs::path& path, const SourceOptions& options);

SourcePtr open_split_directory(const fs::path& path, const SourceOptions& options) {
  return open_split_root(path, options, open_selected_format);
}

struct DatasetFormat {
  /// The values of the option `format` that select it. If there are several, `open` distinguishes them.
  std::vector<std::string> names;
  std::string_view description;  ///< What `probe` looks for.
  bool (*probe)(const fs::path&, const SourceOptions&);
  SourcePtr (*open)(const fs::path&, const SourceOptions&);
  bool embeds_images = false;  ///< Whether the images are inside its files, instead of files of their own.
};

// The first format whose probe accepts a path reads it.
const std::vector<DatasetFormat>& get_formats() {
  static const std::vector<DatasetFormat> formats{
      {{"pack"}, "a pack", probe_pack, open_pack, true},
      {{"lmdb"}, "an LMDB database", tables::probe_lmdb, tables::open_lmdb, true},
      {{"parquet"}, "Parquet files", tables::probe_parquet, tables::open_parquet, true},
      {{"masks"}, "images with masks", is_mask_dataset, open_mask_dataset},
      {{"cifar"}, "CIFAR batches", probe_cifar, open_cifar, true},
      {{"idx"}, "IDX files", probe_idx, open_idx, true},
      {{"tfrecord", "webdataset"}, "TFRecord or tar shards", probe_shards, records::open_shards, true},
      {{"yolo", "voc", "coco"}, "YOLO, VOC or COCO boxes", is_detection_dataset, open_detection_dataset},
      {{},
       "a table such as train.csv or metadata.jsonl",
       tables::probe_table_directory,
       tables::open_table_dataset},
      {{}, "directories such as train/, val/ and test/", probe_split_root, open_split_directory},
      {{"text"}, "images with transcriptions", probe_text_directory, open_text_dataset},
      {{"list"}, "a list or table of images", tables::probe_table_file, tables::open_table_dataset},
      {{"folder"}, "images or class directories", probe_image_directory, open_image_directory},
  };
  return formats;
}

void reject_archive_or_image(const fs::path& path) {
  if (fs::is_directory(path) || records::is_sharded_dataset(path)) return;
  const std::string name = path.filename().string();
  const bool is_archive =
      name.find(".tar") != std::string::npos || name.ends_with(".tgz") || name.ends_with(".zip");
  if (is_archive || has_image_extension(name)) {
    fail_input("{} is not a dataset; {}", path.string(),
               is_archive ? "extract it and pass the directory" : "pass the directory that contains it");
  }
}

const DatasetFormat& select_format(const fs::path& path, const SourceOptions& options) {
  if (options.format == "auto") reject_archive_or_image(path);
  for (const DatasetFormat& format : get_formats()) {
    if (options.format == "auto" ? format.probe(path, options)
                                 : std::ranges::count(format.names, options.format) > 0)
      return format;
  }
  if (options.format != "auto")
    fail_input("format is {}; use one of {}", options.format, fmt::join(get_source_formats(), ", "));
  std::vector<std::string_view> descriptions;
  for (const DatasetFormat& format : get_formats()) descriptions.push_back(format.description);
  fail_input(
      "the layout of {} is not recognized; headrace looked for: {}. Arrange the dataset in one of these "
      "layouts, or set format to folder if its subdirectories are classes with no masks or other annotation "
      "images",
      path.string(), fmt::join(descriptions, "; "));
}

SourcePtr open_selected_format(const fs::path& path, const SourceOptions& options) {
  if (is_url(path.native())) return remote::open_remote_dataset(path, options, open_selected_format);
  if (records::is_pattern(path))
    return (tables::probe_parquet(path, options) ? tables::open_parquet : records::open_shards)(path,
                                                                                                options);
  if (!fs::exists(path)) fail_input("{} does not exist; check the path", path.string());
  return select_format(path, options).open(path, options);
}

SourcePtr open_in_format(const fs::path& path, const SourceOptions& options) {
  try {
    return apply_pixel_format(open_selected_format(path, options), options);
  } catch (const fs::filesystem_error& error) {
    fail_input("{} cannot be read ({}); check the path", error.path1().string(), error.code().message());
  }
}

// Returns `options` with the classes and inferred options of the training split in `path`, if it has one.
SourceOptions inherit_from_training_split(const fs::path& path, SourceOptions options) {
  if (options.split == "train" || options.inferred_options.kind != ConfigNode::Kind::null) return options;
  SourceOptions training_options = options;
  training_options.split = "train";
  try {
    const SourcePtr training_set = open_in_format(path, training_options);
    if (training_set->get_splits().empty()) return options;
    options.class_names = training_set->get_class_names();
    options.inferred_options = training_set->get_inferred_options();
  } catch (const InputError&) {
    return options;  // Often only the evaluation split has been downloaded.
  }
  return options;
}

// Declared classes are resolved as those of a training set are. Box formats read a class list file
// themselves.
SourceOptions apply_declared_classes(SourceOptions options) {
  const TargetFields fields = options.required_fields;
  if (!options.class_names.empty() || fields.has_text) return options;
  const bool reads_file =
      !options.class_names_path.empty() && (fields.has_label || fields.has_vector || fields.has_mask);
  options.class_names =
      reads_file ? read_class_list(options.class_names_path).names : options.listed_class_names;
  return options;
}

void check_required_fields(const Source& source, const fs::path& path, TargetFields required_fields) {
  const TargetFields fields = source.get_target_fields();
  const auto* missing_kind = std::ranges::find_if(target_kinds, [&](const TargetKind& kind) {
    return required_fields.*kind.flag && !(fields.*kind.flag);
  });
  if (missing_kind == target_kinds.end()) return;
  std::vector<std::string_view> available_kinds;
  for (const TargetKind& kind : target_kinds) {
    if (fields.*kind.flag) available_kinds.push_back(kind.name);
  }
  const char* hint = !required_fields.has_label ? "check its layout, or set format"
                     : fields.has_vector
                         ? "its labels are multi-label or numeric, so select one class column with "
                           "label_columns, or set label_type to class if each cell is one class name"
                         : "put its images in one directory per class, or list each with its label";
  fail_input("the target {} is required, but {} has {}; {}", missing_kind->name, path.string(),
             available_kinds.empty() ? "no labels"
                                     : fmt::format("the target {}", fmt::join(available_kinds, " and ")),
             hint);
}

// Labels that a file stores as integers are valid only if the training set has that many classes.
void check_labels(const Source& source, const fs::path& path) {
  for (int64_t i = 0; source.get_target_fields().has_label && i < source.size(); ++i) {
    if (source.get_label(i) < std::ssize(source.get_class_names())) continue;
    fail_input("{} has the label {}, but there are {} classes; use datasets with the same classes",
               path.string(), source.get_label(i), source.get_class_names().size());
  }
}

}  // namespace

const std::vector<std::string>& get_source_formats() {
  static const auto names = [] {
    std::vector<std::string> format_names{"auto"};
    for (const DatasetFormat& format : get_formats())
      format_names.insert(format_names.end(), format.names.begin(), format.names.end());
    return format_names;
  }();
  return names;
}

SourcePtr open_source(const fs::path& location, const SourceOptions& options) {
  const fs::path path = redact_urls(location.native());
  const SourceOptions split_options = inherit_from_training_split(path, apply_declared_classes(options));
  SourcePtr source = open_in_format(path, split_options);
  check_required_fields(*source, path, options.required_fields);
  check_labels(*source, path);
  return infer_text_direction(std::move(source), split_options);
}

SourcePtr open_images(const fs::path& path, const SourceOptions& training_options) {
  SourceOptions options = training_options;
  options.tables.label_type = "none";  // A table of new images may lack the training table's label columns.
  SourceOptions untargeted_options = options;
  untargeted_options.required_fields = {};
  const auto has_embedded_images = [&](const DatasetFormat& format) {
    return format.embeds_images && format.probe(path, untargeted_options);
  };
  if (!fs::exists(path) || std::ranges::any_of(get_formats(), has_embedded_images))
    return open_in_format(path, untargeted_options);
  // The required fields still tell what the other columns of a list are.
  if (!fs::is_directory(path)) return open_in_format(path, options);
  SourcePtr images = options.required_fields.has_mask ? open_images_without_masks(path) : nullptr;
  return apply_pixel_format(images ? images : open_unlabeled_images(path), options);
}

}  // namespace headrace
