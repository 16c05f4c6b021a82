#include "fuzz/fuzz.hpp"

void headrace::fuzz::run_target(ByteSpan input) {
  // The paths in the input must stay inside the scratch directory.
  if (as_text(input).find_first_of("/\\\\") != std::string_view::npos ||
      as_text(input).find("..") != std::string_view::npos)
    return;
  write_image("images/a.png");
  write_input_file("labels/a.txt", as_bytes("1 0.5 0.5 0.2 0.2\n"));
  write_input_file("train.txt", as_bytes("./images/a.png\n"));
  read_samples(*open_source(write_input_file("data.yaml", input)));
}
