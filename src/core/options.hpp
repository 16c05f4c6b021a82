#pragma once

#include <cstdint>
#include <limits>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include "core/config_node.hpp"

namespace headrace {

/// The inclusive range of valid values for a number, or for each number in a list.
struct ValueRange {
  double low = -std::numeric_limits<double>::infinity();
  double high = std::numeric_limits<double>::infinity();
};

/// The extent over which an option must keep one value, from the widest to the narrowest.
enum class OptionScope {
  run,              ///< Equal on all ranks and after every resume.
  remaining_steps,  ///< Affects the weights; may change on a resume that has steps left to train.
  job,              ///< Equal on all ranks; may change on resume.
  process,          ///< May differ between ranks, and may change on resume.
};

struct OptionTraits {
  OptionScope scope = OptionScope::run;
  bool is_path = false;  ///< A resolved recipe stores the value as an absolute path.
};

/// The traits of a path to data. The data's fingerprint is compared instead of the path.
inline constexpr OptionTraits data_path_traits{OptionScope::process, true};

/// The declaration of one option: its key, type, default value, help string and constraints.
struct OptionSchema {
  std::string key;
  std::string type;  ///< "bool", "int", "float", "str", "ints", "floats", "strs", "map" or "any".
  bool is_required = false;
  ConfigNode default_value;
  std::string help;
  ValueRange range;
  std::vector<std::string> choices;
  OptionTraits traits;
};

/// The options of one component. Reading an option also declares it, so its default value, range and help
/// string are defined once for YAML, Python (in declaration order) and `--help`.
///
/// T is bool, int, int64_t, double, std::string, or a std::vector of int, double or std::string. A list
/// option also accepts a single value. A null value is treated as absent. Invalid values throw InputError.
/// Copies share their state.
class Options {
 public:
  /// `node` is a map, null, or a scalar that is shorthand for {name: ...}. `key_prefix` is prepended to keys
  /// in error messages.
  explicit Options(ConfigNode node = {}, std::string key_prefix = "");

  /// Returns options that supply a placeholder for each required value, so that `get_schemas()` can be
  /// collected without any input.
  static Options make_schema_collector();
  bool is_collecting_schema() const;

  /// Returns a copy that declares its options with `traits`. The scope of a child covers all of its keys.
  Options with_traits(OptionTraits traits) const;
  Options with_scope(OptionScope scope) const { return with_traits({.scope = scope}); }
  /// Returns the scope of a declared option, such as "optimizer.lr", or `OptionScope::run` for any other key.
  OptionScope get_scope(std::string_view dotted_key) const;

  template <class T>
  T get(std::string_view key, std::type_identity_t<T> default_value, std::string_view help,
        ValueRange range = {});
  template <class T>
  T get_required(std::string_view key, std::string_view help, ValueRange range = {});
  template <class T>
  std::optional<T> get_optional(std::string_view key, std::string_view help, ValueRange range = {});

  /// Returns the option's value, which must be one of `choices`. An empty `default_value` makes the option
  /// required.
  std::string get_choice(std::string_view key, std::string_view default_value,
                         std::vector<std::string> choices, std::string_view help);

  /// Returns the options of a nested map, which are empty if `key` is absent. `reject_unknown_keys` and
  /// `get_resolved_config` include them.
  Options get_child(std::string_view key, std::string_view help);
  /// Returns the unparsed value, which the caller validates, or a null node if `key` is absent.
  ConfigNode get_raw(std::string_view key, std::string_view help, bool is_required = false);

  /// Throws InputError with the message "file:line: prefix.key is VALUE; `hint`".
  [[noreturn]] void reject_value(std::string_view key, std::string_view hint) const;
  /// Throws InputError for a key that was never read, here or in a child, and suggests the closest declared
  /// key.
  void reject_unknown_keys() const;

  /// Returns `key` with its prefix, such as "optimizer.lr".
  std::string get_full_key(std::string_view key) const;
  /// Returns a map of every option that has been read, including default values.
  ConfigNode get_resolved_config() const;
  const std::vector<OptionSchema>& get_schemas() const;

 private:
  struct State;
  const ConfigNode* declare_option(OptionSchema schema);

  std::shared_ptr<State> state_;
  OptionTraits traits_;
};

/// Returns the candidate that is closest to `word` by edit distance, if one is close enough to indicate a
/// typo.
std::optional<std::string> find_closest_match(std::string_view word,
                                              const std::vector<std::string>& candidates);

/// Returns the message prefix "file:line: ", or an empty string if `node` has no location.
std::string format_location(const ConfigNode& node);

}  // namespace headrace
