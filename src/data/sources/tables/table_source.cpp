#include "data/sources/tables/table_source.hpp"

#include <utility>

#include "core/hash.hpp"
#include "core/text/line_reader.hpp"
#include "data/sources/forwarding_source.hpp"
#include "data/sources/tables/table_options.hpp"
#include "data/sources/text/text_source.hpp"

namespace headrace::tables {
namespace {

template <class T>
ByteSpan view_as_bytes(const std::vector<T>& values) {
  return {reinterpret_cast<const uint8_t*>(values.data()), values.size() * sizeof(T)};
}

class TableSource : public ForwardingSource {
 public:
  TableSource(const Table& table, SourcePtr images, TableLabels labels, ConfigNode inferred_options)
      : ForwardingSource(std::move(images)),
        labels_(std::move(labels)),
        inferred_options_(parent().get_inferred_options()),
        warnings_(parent().get_warnings()),
        splits_(table.splits) {
    for (size_t i = 0; i < inferred_options.keys.size(); ++i)
      inferred_options_[inferred_options.keys[i]] = std::move(inferred_options.items[i]);
    warnings_.insert(warnings_.end(), table.warnings.begin(), table.warnings.end());
  }

  TargetFields get_target_fields() const override {
    if (!has_own_targets()) return parent().get_target_fields();
    return {.has_label = !labels_.labels.empty(), .has_vector = labels_.has_vectors()};
  }
  const std::vector<std::string>& get_class_names() const override {
    return has_own_targets() ? labels_.class_names : parent().get_class_names();
  }
  ConfigNode get_inferred_options() const override { return inferred_options_; }
  std::vector<std::string> get_warnings() const override { return warnings_; }
  std::vector<std::string> get_splits() const override { return splits_; }
  int64_t get_label(int64_t index) const override {
    return labels_.labels.empty() ? parent().get_label(index) : labels_.labels[index];
  }

  Targets get_targets(int64_t index) const override {
    if (!has_own_targets()) return parent().get_targets(index);
    Targets targets{.label = get_label(index)};
    const int64_t vector_size = std::ssize(labels_.class_names);
    if (!labels_.values.empty())
      targets.vector.assign(labels_.values.begin() + index * vector_size,
                            labels_.values.begin() + (index + 1) * vector_size);
    if (!labels_.label_offsets.empty()) {
      targets.vector.resize(vector_size);
      for (int64_t i = labels_.label_offsets[index]; i < labels_.label_offsets[index + 1]; ++i)
        targets.vector[labels_.label_indices[i]] = 1;
    }
    return targets;
  }

  Sample read_sample(int64_t index, Buffer& buffer) const override {
    Sample sample = parent().read_sample(index, buffer);
    if (has_own_targets()) sample.targets = get_targets(index);
    return sample;
  }

  uint64_t compute_fingerprint() const override {
    if (!has_own_targets()) return parent().compute_fingerprint();
    Hasher hasher;
    hasher.add(parent().compute_fingerprint())
        .add(view_as_bytes(labels_.labels))
        .add(view_as_bytes(labels_.values));
    hasher.add(view_as_bytes(labels_.label_offsets)).add(view_as_bytes(labels_.label_indices));
    for (const std::string& name : labels_.class_names) hasher.add(as_bytes(name));
    return hasher.value();
  }

 private:
  bool has_own_targets() const { return !labels_.labels.empty() || labels_.has_vectors(); }

  TableLabels labels_;
  ConfigNode inferred_options_;
  std::vector<std::string> warnings_;
  std::vector<std::string> splits_;
};

}  // namespace

SourcePtr make_table_source(Table& table, SourcePtr images, TableLabels labels,
                            const TableOptions& user_options) {
  table.errors.throw_unless_validating();
  ConfigNode inferred_options = collect_inferred_options(labels.used_options, user_options);
  return std::make_shared<TableSource>(table, std::move(images), std::move(labels),
                                       std::move(inferred_options));
}

SourcePtr make_text_table_source(Table& table, SourcePtr images, size_t column,
                                 const SourceOptions& options) {
  Transcripts transcripts;
  for (int64_t row = 0; row < table.get_row_count(); ++row) {
    const std::string_view text = trim_text(table.get_cell(row, column), " \t\r\n");
    const bool is_valid = table.errors.try_call([&] {
      if (text.find_first_of("\r\n") != std::string_view::npos)
        fail_input(
            "{}: the text has several lines; split the image into lines, or set label_type to none to ignore "
            "the text",
            table.get_location(row));
      transcripts.add("", text, table.get_location(row));
    });
    if (!is_valid) transcripts.add("", "", "");
  }
  images = make_table_source(table, std::move(images));
  transcripts.warnings = images->get_warnings();
  return make_text_source(table.path, std::move(images), std::move(transcripts), options);
}

SourceOptions inherit_training_classes(const std::filesystem::path& path, SourceOptions options,
                                       DatasetOpener open_dataset) {
  if (options.split == "train" || !options.class_names.empty()) return options;
  const std::string split = std::exchange(options.split, "train");
  // Often only the evaluation split has been downloaded.
  ErrorCollector().try_call([&] {
    const SourcePtr training_set = open_dataset(path, options);
    if (training_set->get_splits().empty()) return;
    options.class_names = training_set->get_class_names();
    options.tables = resolve_table_options(
        {.inferred_options = training_set->get_inferred_options(), .tables = options.tables});
  });
  options.split = split;
  return options;
}

}  // namespace headrace::tables
