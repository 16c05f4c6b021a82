#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "train/logging/run_status.hpp"

namespace headrace {

class RemoteRun;

/// The file in a run's checkpoints/ directory from which the run resumes.
constexpr std::string_view last_checkpoint_name = "last.safetensors";

/// Specifies where a run writes its files and sends its events.
struct OutputOptions {
  /// The run directory. If it is empty, it defaults to runs/NAME-TIME, or with `resume` to the newest such
  /// directory.
  std::filesystem::path directory;
  std::string recipe_name;
  bool resume = false;
  int event_socket = -1;                        ///< The socket of the `CallbackChannel`, or -1.
  std::shared_ptr<const RemoteRun> remote_run;  ///< If set, `directory` is its working copy.
};

/// Returns the directory that `options` names or resumes, or an empty path if a new default one is needed.
std::filesystem::path find_run_directory(const OutputOptions& options);

/// A run's output directory, which is locked exclusively for the lifetime of this object.
class RunDirectory {
 public:
  /// Throws InputError if the directory is in use, or contains files that the run would overwrite.
  explicit RunDirectory(const OutputOptions& options);
  RunDirectory(const RunDirectory&) = delete;
  RunDirectory& operator=(const RunDirectory&) = delete;
  ~RunDirectory();

  const std::filesystem::path& path() const { return path_; }
  /// Returns the path to write to. Throws Error if the directory was deleted or replaced since it was locked.
  const std::filesystem::path& get_verified_path() const;
  std::filesystem::path get_checkpoint_directory() const { return get_verified_path() / "checkpoints"; }
  void write_status(const RunStatus& status) const;

 private:
  void acquire_lock();
  bool owns_lock() const;
  void validate_contents(bool resume) const;

  std::filesystem::path path_;
  int lock_descriptor_ = -1;
  bool is_created_ = false;  ///< Whether this object created the directory.
};

struct RunSummary {
  std::filesystem::path path;
  /// The state is also "failed" if the job exited without updating it, and "damaged" if run.json is
  /// unreadable.
  RunStatus status;
};

/// Returns the runs in `root_directory` and up to three levels below it, sorted by path. Throws InputError.
std::vector<RunSummary> list_runs(const std::filesystem::path& root_directory);

}  // namespace headrace
