#pragma once

#include <algorithm>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace headrace {

/// Returns the names that datasets use for the split "train", "val" or "test", with the canonical name first.
inline std::vector<std::string> get_split_aliases(std::string_view split) {
  if (split == "val") return {"val", "valid", "validation"};
  return {std::string(split), std::string(split) + "ing"};
}

/// Returns the canonical split name, including "trainval", for a lowercase `alias`. Returns an empty string
/// for any other word.
inline std::string_view parse_split_name(std::string_view alias) {
  for (const std::string_view split : {"train", "val", "test", "trainval"}) {
    if (std::ranges::count(get_split_aliases(split), alias) > 0) return split;
  }
  return "";
}

/// Returns the lowercase words of `name`. Digits, punctuation and camel case separate them.
std::vector<std::string> split_words(std::string_view name);

struct SplitWords {
  std::string_view split;                ///< "train", "val", "test", "trainval", "trainaug", or empty.
  std::vector<std::string> other_words;  ///< Excludes generic words such as `set` and `images`.
};

/// Parses the name of a file or directory, such as val2017, TrainDataset or seg_test. If it names several
/// splits, the last one applies.
SplitWords parse_split_words(std::string_view name);

/// Names of files or directories, keyed by `SplitWords::split`.
using SplitEntries = std::multimap<std::string, std::string, std::less<>>;

/// Returns the `names` that are the splits of one dataset. Names with other words, such as seg_train and
/// seg_test, count only if `allows_other_words` is set and no plain name is a training split.
SplitEntries find_split_entries(std::span<const std::string> names, bool allows_other_words);

/// Returns whether a directory has a training split and a held-out split. `has_entry(name)` returns whether
/// the directory contains `name`.
template <class Predicate>
bool has_splits(Predicate has_entry) {
  return has_entry("train") &&
         (std::ranges::any_of(get_split_aliases("val"), has_entry) || has_entry("test"));
}

}  // namespace headrace
