#include "data/sources/common/error_collector.hpp"
#include "fuzz/fuzz.hpp"

void headrace::fuzz::run_target(ByteSpan input) {
  write_image("a.png");
  const auto path = write_input_file("a.json", input);
  ErrorCollector().try_call(
      [&] { read_samples(*open_source(path, {.required_fields = {.has_mask = true}})); });
  read_samples(*open_source(path));
}
