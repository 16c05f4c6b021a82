#include "core/error.hpp"
#include "fuzz/fuzz.hpp"

// Covers lists, CSV files and JSON Lines files with every type of label.
void headrace::fuzz::run_target(ByteSpan input) {
  write_image("images/a.png");
  const auto path = write_input_file(as_text(input).starts_with('{') ? "metadata.jsonl" : "train.csv", input);
  // With explicit classes, a label in the millions does not allocate that many class names.
  const SourceOptions class_options{.class_names = {"cat", "sea lion", "2"}};
  const SourceOptions multi_label_options{.tables = {.label_type = "multi_label"}};
  const SourceOptions numeric_options{.tables = {.label_type = "numeric"}};
  for (const SourceOptions& options :
       {class_options, multi_label_options, numeric_options, SourceOptions()}) {
    try {
      const SourcePtr source = open_source(path, options);
      read_samples(*source);
      check_invariant(
          !source->get_target_fields().has_vector ||
              source->get_targets(source->size() - 1).vector.size() == source->get_class_names().size(),
          "a vector has one value for each class name");
    } catch (const InputError&) {
      continue;
    }
  }
}
