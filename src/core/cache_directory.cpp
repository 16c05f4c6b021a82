#include "core/cache_directory.hpp"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <vector>

#include "core/error.hpp"

namespace headrace {
namespace {

namespace fs = std::filesystem;

// Other users must be unable to read or replace the cached files.
bool create_private_directory(const fs::path& directory) {
  std::error_code error;
  fs::create_directories(directory.parent_path(), error);
  mkdir(directory.c_str(), 0700);
  struct stat status{};
  return lstat(directory.c_str(), &status) == 0 && status.st_uid == geteuid() &&
         access(directory.c_str(), W_OK) == 0;
}

fs::path get_environment_path(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

}  // namespace

fs::path get_cache_directory(std::string_view purpose) {
  const std::string name = fmt::format("{}-{}", purpose, geteuid());
  std::vector<fs::path> candidates;
  if (const fs::path root = get_environment_path("HEADRACE_CACHE"); !root.empty()) {
    candidates = {fs::absolute(root) / name};
  } else {
    fs::path user_cache = get_environment_path("XDG_CACHE_HOME");
    if (user_cache.empty()) user_cache = get_environment_path("HOME") / ".cache";
    if (user_cache.is_absolute()) candidates = {user_cache / "headrace" / name};
    // Containers often run without a writable home directory.
    candidates.push_back(fs::temp_directory_path() / ("headrace-" + name));
  }
  const auto writable_directory = std::ranges::find_if(candidates, create_private_directory);
  if (writable_directory == candidates.end())
    fail("the cache directory {} cannot be written; set HEADRACE_CACHE to another directory",
         candidates.front().string());
  return *writable_directory;
}

}  // namespace headrace
