#include "fuzz/fuzz.hpp"

void headrace::fuzz::run_target(ByteSpan input) {
  write_image("images/a.png");
  read_samples(*open_source(write_input_file("annotations/a.xml", input).parent_path(), {.format = "voc"}));
}
