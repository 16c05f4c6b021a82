#include "data/sources/common/split_names.hpp"

#include <array>
#include <cctype>

#include "core/file_io.hpp"
#include "core/text/strings.hpp"

namespace headrace {
namespace {

/// Words that may follow a split's name, also without a separator, as in `trainset`.
constexpr auto generic_words = std::to_array<std::string_view>({"dataset", "set", "data", "images"});

std::string_view parse_split_word(std::string_view word) {
  for (const std::string_view suffix : generic_words) {
    if (word.ends_with(suffix)) word.remove_suffix(suffix.size());
  }
  if (word == "dev" || word == "eval" || word == "evaluation" || word == "validate") return "val";
  if (word == "testdev") return "test";
  return word == "trainaug" ? "trainaug" : parse_split_name(word);
}

// Returns whether `name` is a split's alias with an optional number, such as Valid or train2017.
bool is_standard_name(std::string_view name) {
  const std::vector<std::string> words = split_words(name);
  return words.size() == 1 && !parse_split_name(words.front()).empty();
}

bool has_training_split(const SplitEntries& entries) {
  return entries.contains("train") || entries.contains("trainval");
}

bool has_several_splits(const SplitEntries& entries) {
  return !entries.empty() && entries.begin()->first != entries.rbegin()->first;
}

}  // namespace

std::vector<std::string> split_words(std::string_view name) {
  std::vector<std::string> words;
  uint8_t previous = ' ';
  const auto is_letter = [](uint8_t byte) { return byte >= 0x80 || std::isalpha(byte) != 0; };
  for (const uint8_t byte : as_bytes(name)) {
    const bool starts_word = !is_letter(previous) || (std::islower(previous) != 0 && std::isupper(byte) != 0);
    previous = byte;
    if (!is_letter(byte)) continue;
    if (starts_word) words.emplace_back();
    words.back() += static_cast<char>(byte);
  }
  for (std::string& word : words) word = to_lower_ascii(word);
  return words;
}

SplitWords parse_split_words(std::string_view name) {
  const std::vector<std::string> words = split_words(name);
  SplitWords result;
  for (size_t end = words.size(); end > 0; --end) {
    // Some names have two words, such as train_val and test-dev.
    for (size_t word_count = std::min<size_t>(end, 2); word_count > 0; --word_count) {
      result.split = parse_split_word(word_count == 2 ? words[end - 2] + words[end - 1] : words[end - 1]);
      if (result.split.empty()) continue;
      for (size_t i = 0; i < words.size(); ++i) {
        if ((i < end - word_count || i >= end) && std::ranges::count(generic_words, words[i]) == 0)
          result.other_words.push_back(words[i]);
      }
      return result;
    }
  }
  return result;
}

SplitEntries find_split_entries(std::span<const std::string> names, bool allows_other_words) {
  std::map<std::vector<std::string>, SplitEntries> groups;  // Keyed by the other words of the name.
  for (const std::string& name : names) {
    const auto [split, other_words] = parse_split_words(name);
    if (!split.empty() && split != "trainaug") groups[other_words].emplace(split, name);
  }
  const SplitEntries plain_entries = std::move(groups[{}]);
  groups.erase(std::vector<std::string>());
  SplitEntries entries;
  for (const auto& [split, name] : plain_entries) {
    if (is_standard_name(name)) entries.emplace(split, name);
  }
  // A name such as eval or train_data is a split only next to another split, and val or train has precedence.
  if (has_several_splits(plain_entries) || names.size() == 1) {
    const SplitEntries standard_entries = entries;
    for (const auto& [split, name] : plain_entries) {
      if (!standard_entries.contains(split)) entries.emplace(split, name);
    }
  }
  if (!allows_other_words || has_training_split(entries)) return entries;
  SplitEntries other_entries;
  for (auto& [words, group] : groups) {
    if (has_training_split(group) && has_several_splits(group)) other_entries.merge(group);
  }
  return other_entries.empty() ? entries : other_entries;
}

}  // namespace headrace
