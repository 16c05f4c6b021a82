#include "data/sources/source_options.hpp"

#include "data/sources/pixel_format.hpp"
#include "data/sources/records/record_source.hpp"
#include "data/sources/registry.hpp"
#include "data/sources/segmentation/mask_encoding.hpp"
#include "data/sources/tables/table_options.hpp"
#include "data/sources/text/text_direction.hpp"

namespace headrace {

SourceOptions SourceOptions::parse_options(Options& options) {
  SourceOptions source_options;
  source_options.format = options.with_scope(OptionScope::process)
                              .get_choice("format", "auto", get_source_formats(),
                                          "the dataset format; auto detects it from the path");
  Options path_options = options.with_traits(data_path_traits);
  const auto read_path_option = [&](std::string_view key, std::string_view help) {
    return path_options.get_optional<std::string>(key, help).value_or("");
  };
  source_options.masks.colors = path_options.get_raw(
      "colors", "for RGB masks: each class's [red, green, blue], as a list or by name, or a color map file");
  source_options.masks.encoding = parse_mask_encoding_option(options);
  // Returns the option's list, or else stores its path in `path`.
  const auto read_list_or_path = [&](std::string_view key, std::string_view help, std::string& path) {
    const ConfigNode node = path_options.get_raw(key, help);
    path = node.text;
    std::vector<std::string> entries;
    for (const ConfigNode& item : node.items) {
      if (node.kind != ConfigNode::Kind::list || item.kind != ConfigNode::Kind::scalar)
        options.reject_value(key, "use a path, or a list of strings");
      entries.push_back(item.text);
    }
    return entries;
  };
  for (const std::string& characters : read_list_or_path(
           "alphabet",
           "for text: the characters, as a file or a list of strings; by default, those of the training set",
           source_options.alphabet_path))
    source_options.listed_characters += characters;
  source_options.text_direction = parse_text_direction(options);
  source_options.annotations_path = read_path_option(
      "annotations", "for boxes: the label directory or the COCO file, if it is not in a standard location");
  source_options.listed_class_names =
      read_list_or_path("names", "the class names in label order, as a list or a file with one per line",
                        source_options.class_names_path);
  source_options.pixels = parse_pixel_options(options);
  source_options.tables = tables::parse_table_options(options);
  source_options.records = records::parse_record_options(options);
  return source_options;
}

SourceOptions parse_source_options(const ConfigNode& config) {
  Options parser(config);
  SourceOptions options = SourceOptions::parse_options(parser);
  options.split = parser.get_choice("split", "train", {"train", "val", "test"},
                                    "the split to read, if the path contains several");
  std::vector<std::string> target_choices{"auto"};
  for (const TargetKind& kind : target_kinds) target_choices.emplace_back(kind.name);
  options.required_fields =
      parse_target_kind(parser.get_choice("target", "auto", target_choices, "the kind of target to read"));
  options.masks.class_count =
      parser.get<int>("num_classes", 0, "the number of classes in the masks", {1, 65535});
  options.masks.ignore_index =
      parser.get_optional<int64_t>("ignore_index", "the label of unlabeled pixels", {-1e9, 1e9});
  parser.reject_unknown_keys();
  return options;
}

}  // namespace headrace
