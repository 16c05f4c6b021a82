#include "fuzz/fuzz.hpp"

void headrace::fuzz::run_target(ByteSpan input) {
  write_image("images/a.png");
  // With explicit classes, a label in the millions does not allocate that many class names.
  read_samples(*open_source(write_input_file("labels/a.txt", input).parent_path(),
                            {.format = "yolo", .class_names = {"a", "b"}}));
}
