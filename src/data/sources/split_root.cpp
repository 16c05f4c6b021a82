#include "data/sources/split_root.hpp"

#include "core/error.hpp"
#include "data/sources/common/directory_names.hpp"
#include "data/sources/common/directory_scan.hpp"
#include "data/sources/forwarding_source.hpp"

namespace headrace {
namespace {

namespace fs = std::filesystem;

// Returns the subdirectory of each split, or an empty map unless `path` is the root of one set of splits.
SplitDirectories find_splits_of_root(const fs::path& path) {
  if (!fs::is_directory(path)) return {};
  const std::vector<std::string> directories = list_directory(path).directories;
  SplitDirectories splits = find_split_directories(directories);
  const bool is_unambiguous =
      splits.count("train") == 1 && splits.count("val") <= 1 && splits.count("test") <= 1;
  return is_unambiguous && 2 * splits.size() > directories.size() ? splits : SplitDirectories();
}

class SplitSource : public ForwardingSource {
 public:
  SplitSource(SourcePtr parent, SplitDirectories directories)
      : ForwardingSource(std::move(parent)), directories_(std::move(directories)) {}

  std::vector<std::string> get_splits() const override {
    std::vector<std::string> splits;
    for (const char* split : {"val", "test"}) {
      if (directories_.contains(split)) splits.emplace_back(split);
    }
    return splits;
  }

 private:
  SplitDirectories directories_;
};

}  // namespace

bool probe_split_root(const fs::path& path, const SourceOptions& /*options*/) {
  return !find_splits_of_root(path).empty();
}

SourcePtr open_split_root(const fs::path& path, const SourceOptions& options,
                          const SourceOpener& open_directory) {
  SplitDirectories directories = find_splits_of_root(path);
  const auto directory = directories.find(options.split);
  if (directory == directories.end())
    fail_input("{} has no directory for the {} split; pass the path of that dataset", path.string(),
               options.split);
  SourcePtr source = open_directory(path / directory->second, options);
  return std::make_shared<SplitSource>(std::move(source), std::move(directories));
}

}  // namespace headrace
