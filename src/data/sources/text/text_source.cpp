#include "data/sources/text/text_source.hpp"

#include <fmt/format.h>

#include <map>
#include <unordered_set>

#include "core/error.hpp"
#include "core/hash.hpp"
#include "core/text/line_reader.hpp"
#include "core/text/unicode.hpp"
#include "data/sources/common/directory_scan.hpp"
#include "data/sources/file_source.hpp"
#include "data/sources/shard_layout.hpp"

namespace headrace {
namespace {

namespace fs = std::filesystem;

constexpr size_t max_listed_character_count = 20;
constexpr const char* unknown_characters_warning =
    "characters outside the training set's alphabet count as misrecognized: ";

class TextSource : public Source, public Shardable {
 public:
  TextSource(SourcePtr images, StringTable texts, std::vector<std::string> alphabet,
             std::vector<std::string> warnings)
      : images_(std::move(images)),
        texts_(std::move(texts)),
        alphabet_(std::move(alphabet)),
        warnings_(std::move(warnings)) {}

  int64_t size() const override { return texts_.size(); }
  TargetFields get_target_fields() const override { return {.has_text = true}; }
  const std::vector<std::string>& get_class_names() const override { return alphabet_; }
  int64_t get_label(int64_t /*index*/) const override { return 0; }
  std::string get_text(int64_t index) const override { return std::string(texts_[index]); }
  std::string get_sample_name(int64_t index) const override { return images_->get_sample_name(index); }
  std::vector<std::string> get_warnings() const override { return warnings_; }
  std::vector<std::string> get_splits() const override { return images_->get_splits(); }

  Sample read_sample(int64_t index, Buffer& buffer) const override {
    Sample sample = images_->read_sample(index, buffer);
    sample.targets.text = texts_[index];
    return sample;
  }

  StorageHash hash_storage(int64_t index) const override { return images_->hash_storage(index); }
  std::optional<ShardLayout> get_shard_layout() const override { return find_shard_layout(*images_); }

  uint64_t compute_fingerprint() const override {
    Hasher hasher;
    hasher.add(images_->compute_fingerprint());
    for (int64_t i = 0; i < size(); ++i) hasher.add(as_bytes(texts_[i]));
    for (const std::string& character : alphabet_) hasher.add(as_bytes(character));
    return hasher.value();
  }

 private:
  SourcePtr images_;
  StringTable texts_;
  std::vector<std::string> alphabet_;
  std::vector<std::string> warnings_;
};

/// Maps each character to the index of the first text that contains it.
using FirstOccurrences = std::map<char32_t, int64_t>;

FirstOccurrences find_first_occurrences(const StringTable& texts) {
  constexpr size_t code_point_count = 0x110000;
  std::vector<bool> is_seen(code_point_count);
  FirstOccurrences occurrences;
  for (int64_t i = 0; i < texts.size(); ++i) {
    for (const char32_t character : decode_utf8(texts[i])) {
      if (!is_seen[character]) occurrences.emplace(character, i);
      is_seen[character] = true;
    }
  }
  return occurrences;
}

std::vector<std::string> read_alphabet(const SourceOptions& options, bool needs_space) {
  std::vector<std::string> alphabet;
  std::unordered_set<char32_t> known_characters;
  const auto add_character = [&](char32_t character) {
    if (known_characters.insert(character).second) alphabet.push_back(to_utf8({&character, 1}));
  };
  if (options.alphabet_path.empty()) {
    std::ranges::for_each(decode_utf8(to_nfc(options.listed_characters)), add_character);
    if (needs_space) add_character(U' ');
    return alphabet;
  }
  if (!fs::exists(options.alphabet_path))
    fail_input("{} does not exist; set alphabet to a file, or to a list such as [abc, '012']",
               options.alphabet_path);
  LineReader lines(options.alphabet_path, "\t");
  for (std::string_view line = lines.read_line(); !line.empty(); line = lines.read_line()) {
    // Trailing spaces are accidental, and would shift the indices of all later characters.
    const size_t end = std::max<size_t>(line.find_last_not_of(' ') + 1, 1);
    std::ranges::for_each(decode_utf8(to_nfc(line.substr(0, end))), add_character);
  }
  // Most alphabet files omit the space, and editors strip it from those that have it.
  if (needs_space) add_character(U' ');
  return alphabet;
}

bool has_alphabet_option(const SourceOptions& options) {
  return !options.alphabet_path.empty() || !options.listed_characters.empty();
}

std::string describe_alphabet_option(const SourceOptions& options) {
  return options.alphabet_path.empty() ? options.listed_characters : options.alphabet_path;
}

/// Returns an empty string if `alphabet` contains all `characters`. `images` is null if their sample indices
/// are unknown.
std::string describe_missing_characters(FirstOccurrences characters, const std::vector<std::string>& alphabet,
                                        const Source* images) {
  for (const std::string& entry : alphabet) {
    for (const char32_t character : decode_utf8(entry)) characters.erase(character);
  }
  if (characters.empty()) return "";
  std::vector<std::string> names;
  for (const auto& [character, first_index] : characters) {
    if (names.size() < max_listed_character_count) names.push_back(describe_character(character));
  }
  if (characters.size() > names.size())
    names.push_back(fmt::format("and {} more", characters.size() - names.size()));
  std::string text = fmt::format("{}", fmt::join(names, ", "));
  if (images != nullptr)
    text += "; the first is in the text of " + images->get_sample_name(characters.begin()->second);
  return text;
}

}  // namespace

void Transcripts::add(std::string_view image_path, std::string_view text, std::string_view location) {
  if (text.size() > max_text_bytes) {
    fail_input("{}: the text has {} bytes, which is over the limit of {}; split the image into shorter lines",
               location, text.size(), max_text_bytes);
  }
  image_paths.add(image_path);
  texts.add(to_nfc(text));
}

SourcePtr make_text_source(const fs::path& path, const fs::path& root, Transcripts transcripts,
                           const SourceOptions& options) {
  SourcePtr images = make_file_source(root, std::move(transcripts.image_paths), {}, {});
  return make_text_source(path, std::move(images), std::move(transcripts), options);
}

SourcePtr make_text_source(const fs::path& path, SourcePtr images, Transcripts transcripts,
                           const SourceOptions& options) {
  auto& [paths, texts, warnings] = transcripts;
  const FirstOccurrences characters = find_first_occurrences(texts);
  if (characters.empty())
    fail_input("{} has no text for any image; add at least one non-empty transcription", path.string());

  int64_t empty_count = 0;
  int64_t first_empty_index = 0;
  for (int64_t i = 0; i < texts.size(); ++i) {
    if (texts[i].empty() && empty_count++ == 0) first_empty_index = i;
  }
  if (empty_count > 0) {
    warnings.push_back(fmt::format("{} line(s) have an empty text, such as {}, and are treated as blank",
                                   empty_count, images->get_sample_name(first_empty_index)));
  }

  std::vector<std::string> alphabet = options.class_names;
  if (!alphabet.empty()) {
    if (const std::string unknown_characters =
            describe_missing_characters(characters, alphabet, images.get());
        !unknown_characters.empty())
      warnings.push_back(unknown_characters_warning + unknown_characters);
  } else if (has_alphabet_option(options)) {
    alphabet = read_alphabet(options, characters.contains(U' '));
    if (const std::string missing_characters =
            describe_missing_characters(characters, alphabet, images.get());
        !missing_characters.empty())
      fail_input("the alphabet {} lacks {}; add them", describe_alphabet_option(options), missing_characters);
  } else {
    for (const auto& [character, first_index] : characters) alphabet.push_back(to_utf8({&character, 1}));
  }
  return std::make_shared<TextSource>(std::move(images), std::move(texts), std::move(alphabet),
                                      std::move(warnings));
}

std::vector<std::string> check_stored_alphabet(const fs::path& path,
                                               const std::vector<std::string>& stored_alphabet,
                                               const SourceOptions& options) {
  if (options.class_names.empty()) {
    if (!has_alphabet_option(options) ||
        read_alphabet(options, std::ranges::count(stored_alphabet, " ") > 0) == stored_alphabet)
      return {};
    fail_input("{} was packed with a different alphabet than {}; pack it again with that one", path.string(),
               describe_alphabet_option(options));
  }
  FirstOccurrences characters;
  for (const std::string& entry : stored_alphabet) {
    for (const char32_t character : decode_utf8(entry)) characters.emplace(character, 0);
  }
  const std::string unknown_characters =
      describe_missing_characters(std::move(characters), options.class_names, nullptr);
  if (unknown_characters.empty()) return {};
  return {unknown_characters_warning + unknown_characters};
}

}  // namespace headrace
