// Fuzzes mask datasets. The input is a PNG mask, a LabelMe file, or a color map, label map and pair list.

#include "data/sources/common/error_collector.hpp"
#include "data/sources/records/label_map.hpp"
#include "fuzz/fuzz.hpp"

void headrace::fuzz::run_target(ByteSpan input) {
  const auto root = write_image("images/a.png").parent_path().parent_path();
  const SourceOptions options{.required_fields = {.has_mask = true}, .masks = {.needs_class_count = true}};
  if (as_text(input).starts_with('{'))
    return read_samples(*open_source(write_input_file("images/a.json", input).parent_path(), options));
  if (!as_text(input).starts_with("\x89PNG")) {
    write_image("masks/a.png");
    ErrorCollector().try_call(
        [&] { read_samples(*open_source(write_input_file("pairs.csv", input), options)); });
    write_input_file("labelmap.txt", input);
    write_input_file("label_map.pbtxt", input);
    ErrorCollector().try_call([&] { records::find_label_map(root); });
    return read_samples(*open_source(root));
  }
  std::vector<uint8_t> png(input.begin(), input.end());
  fix_png_checksums(png);
  // Large masks are slow and add no coverage.
  if (png.size() < 24 || png[16] + png[17] + png[18] + png[20] + png[21] + png[22] > 0) return;
  write_input_file("masks/a.png", png);
  read_samples(*open_source(root, options));
}
