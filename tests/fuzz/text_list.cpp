#include "core/text/unicode.hpp"
#include "fuzz/fuzz.hpp"

void headrace::fuzz::run_target(ByteSpan input) {
  write_image("a.png");
  write_input_file("lexicon.txt", as_bytes("one\n\nthree\n"));
  const auto path = write_input_file("list.txt", input);
  const SourcePtr source = open_source(path, {.required_fields = {.has_text = true}});
  read_samples(*source);
  for (int64_t i = 0; i < source->size(); ++i)
    check_invariant(to_nfc(source->get_text(i)) == source->get_text(i), "every text is NFC-normalized");
  SourceOptions options{.format = "text"};
  options.alphabet_path = path;
  read_samples(*open_source(path, options));
}
