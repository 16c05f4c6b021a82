#include "data/sources/tables/table_options.hpp"

namespace headrace::tables {

TableOptions parse_table_options(Options& options) {
  const auto get_string = [](Options source, std::string_view key, std::string_view help) {
    return source.get_optional<std::string>(key, help).value_or("");
  };
  // The fingerprint of the data covers the effect of these options.
  Options table_options = options.with_scope(OptionScope::process);
  return {.image_column =
              get_string(table_options, "image_column", "for tables: the column of image paths or ids"),
          .label_columns = table_options
                               .get_optional<std::vector<std::string>>(
                                   "label_columns", "for tables: the columns of the labels or text")
                               .value_or(std::vector<std::string>()),
          .image_root = get_string(options.with_traits(data_path_traits), "image_root",
                                   "for tables: the directory of the images; by default, the table's"),
          .label_type = table_options.get_choice("label_type", "auto",
                                                 {"auto", "class", "multi_label", "numeric", "none"},
                                                 "for tables: how to read the label columns"),
          .label_separator =
              get_string(table_options, "label_separator",
                         "for tables: the text between the labels in one cell, such as '|', or space")};
}

TableOptions resolve_table_options(const SourceOptions& options) {
  Options stored_options(options.inferred_options);
  const TableOptions inferred_options = parse_table_options(stored_options);
  TableOptions resolved_options = options.tables;
  if (resolved_options.label_columns.empty()) resolved_options.label_columns = inferred_options.label_columns;
  if (resolved_options.label_separator.empty())
    resolved_options.label_separator = inferred_options.label_separator;
  if (resolved_options.label_type == "auto")
    resolved_options.label_type =
        resolved_options.label_separator.empty() ? inferred_options.label_type : "multi_label";
  return resolved_options;
}

ConfigNode collect_inferred_options(const TableOptions& used_options, const TableOptions& user_options) {
  ConfigNode inferred_options;
  if (used_options.label_type != user_options.label_type)
    inferred_options["label_type"] = ConfigNode::make_scalar(used_options.label_type);
  if (used_options.label_separator != user_options.label_separator)
    inferred_options["label_separator"] = ConfigNode::make_scalar(used_options.label_separator);
  if (user_options.label_columns.empty() && !used_options.label_columns.empty()) {
    ConfigNode& columns = inferred_options["label_columns"];
    columns.kind = ConfigNode::Kind::list;
    for (const std::string& name : used_options.label_columns)
      columns.items.push_back(ConfigNode::make_scalar(name));
  }
  return inferred_options;
}

}  // namespace headrace::tables
