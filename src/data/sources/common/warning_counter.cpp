#include "data/sources/common/warning_counter.hpp"
#include <fmt/format.h>

namespace headrace {

void WarningCounter::add(std::string_view location, int64_t count) {
  constexpr size_t max_location_count = 3;
  if (count > 0 && locations_.size() < max_location_count) locations_.emplace_back(location);
  count_ += count;
}

std::string WarningCounter::format_locations() const {
  return fmt::format("{}{}", fmt::join(locations_, ", "), count_ > std::ssize(locations_) ? ", ..." : "");
}

void WarningCounter::append_warning(std::vector<std::string>& warnings, std::string_view singular,
                                    std::string_view plural) const {
  if (count_ == 1) warnings.push_back(fmt::format("1 {} ({})", singular, get_first_location()));
  if (count_ > 1)
    warnings.push_back(fmt::format("{} {} (the first: {})", count_, plural, get_first_location()));
}

}  // namespace headrace
