#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace headrace {

/// Counts the occurrences of one non-fatal dataset problem, and records the first few locations, so that a
/// single warning can summarize them. Not thread-safe.
class WarningCounter {
 public:
  /// Adds `count` occurrences at `location`, such as a file's path.
  void add(std::string_view location, int64_t count = 1);

  int64_t count() const { return count_; }
  /// Returns the location of the first occurrence. `count()` must be positive.
  const std::string& get_first_location() const { return locations_.front(); }
  /// Returns the first three locations, separated by commas, and "..." if there are more occurrences.
  std::string format_locations() const;
  /// Appends a warning with the count, `singular` or `plural`, and the first location, unless the count is 0.
  void append_warning(std::vector<std::string>& warnings, std::string_view singular,
                      std::string_view plural) const;

 private:
  int64_t count_ = 0;
  std::vector<std::string> locations_;
};

}  // namespace headrace
