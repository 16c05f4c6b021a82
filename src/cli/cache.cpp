#include <fmt/core.h>

#include <nlohmann/json.hpp>

#include "cli/commands.hpp"
#include "core/json.hpp"
#include "data/cache/eviction.hpp"

namespace headrace {

int run_cache_command(bool should_clear, bool print_json) {
  if (should_clear) fmt::print(stderr, "removed {}\n", format_byte_count(shrink_cache(0)));
  uint64_t total_bytes = 0;
  for (const CacheEntryInfo& entry : list_cache_entries()) {
    if (entry.size_bytes == 0) continue;
    total_bytes += entry.size_bytes;
    fmt::print("{}\n", print_json ? dump_json({{"path", entry.path.string()},
                                               {"kind", entry.kind},
                                               {"bytes", entry.size_bytes},
                                               {"in_use", entry.is_held}})
                                  : fmt::format("{:>12}  {:6}  {}", format_byte_count(entry.size_bytes),
                                                entry.is_held ? "in use" : "", entry.path.string()));
  }
  if (!print_json)
    fmt::print("{:>12}  in total; the limit is {}\n", format_byte_count(total_bytes),
               format_byte_count(get_cache_limit()));
  return 0;
}

}  // namespace headrace
