#include "core/text/edit_distance.hpp"

#include <algorithm>
#include <numeric>
#include <utility>
#include <vector>

namespace headrace {

int64_t compute_edit_distance(std::u32string_view source, std::u32string_view target) {
  // `row` contains the distances from the current prefix of `source` to each prefix of `target`.
  std::vector<int64_t> row(target.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char32_t character : source) {
    int64_t diagonal = row[0]++;
    for (size_t i = 1; i < row.size(); ++i) {
      const int64_t substitution_cost = diagonal + (character == target[i - 1] ? 0 : 1);
      diagonal = std::exchange(row[i], std::min({substitution_cost, row[i] + 1, row[i - 1] + 1}));
    }
  }
  return row.back();
}

}  // namespace headrace
