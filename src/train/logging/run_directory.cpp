#include "train/logging/run_directory.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <ctime>
#include <thread>

#include "core/error.hpp"
#include "core/file_io.hpp"
#include "train/checkpoint/state_serialization.hpp"

namespace headrace {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;

constexpr const char* status_file_name = "run.json";
constexpr const char* lock_file_name = ".lock";
constexpr int max_listing_depth = 3;

bool has_content(const fs::path& path) { return fs::exists(path) && !fs::is_empty(path); }

void create_output_directories(const fs::path& path) {
  std::error_code error;
  fs::create_directories(path, error);
  if (error) fail_input("{} cannot be created ({}); choose another --out", path.string(), error.message());
}

fs::path create_default_directory(const std::string& recipe_name) {
  std::array<char, 32> timestamp{};
  const std::time_t now = std::time(nullptr);
  std::tm local_time{};
  std::strftime(timestamp.data(), timestamp.size(), "%Y%m%d-%H%M%S", localtime_r(&now, &local_time));
  create_output_directories("runs");
  const std::string base_path = fmt::format("runs/{}-{}", recipe_name, timestamp.data());
  std::string path = base_path;
  // The jobs of a sweep may start in the same second.
  for (int suffix = 2; !fs::create_directory(path); ++suffix) path = fmt::format("{}-{}", base_path, suffix);
  return path;
}

// The kernel releases the lock when its owner exits, so a lock is never stale.
bool is_locked(const fs::path& directory) {
  const int descriptor = open((directory / lock_file_name).c_str(), O_RDONLY | O_CLOEXEC);
  struct flock file_lock{.l_type = F_WRLCK};
  const bool has_lock_owner = fcntl(descriptor, F_OFD_GETLK, &file_lock) == 0 && file_lock.l_type != F_UNLCK;
  close(descriptor);
  return has_lock_owner;
}

RunStatus read_status(const fs::path& directory) {
  const fs::path file = directory / status_file_name;
  return fs::exists(file) ? parse_run_status(read_file(file), file) : RunStatus{};
}

// Returns false for the result of a failed start: a directory that is not locked and records no step.
bool has_started(const fs::path& directory) {
  if (is_locked(directory) || has_content(directory / "steps.jsonl")) return true;
  try {
    const RunStatus status = read_status(directory);
    if (status.format_version == 0) return fs::exists(directory / "checkpoints" / last_checkpoint_name);
    return status.step > 0 || status.state == "stopped";
  } catch (const InputError&) {
    return true;  // Resuming it reports the corruption.
  }
}

// Returns the newest directory with a name like runs/NAME-20270102-101500, preferring runs that have started.
fs::path find_newest_default_directory(const std::string& recipe_name) {
  std::pair<bool, fs::path> newest_run;
  std::error_code error;
  for (const auto& entry : fs::directory_iterator("runs", error)) {
    const std::string directory_name = entry.path().filename();
    const size_t timestamp_offset = recipe_name.size() + 1;
    if (directory_name.starts_with(recipe_name + "-") && directory_name.size() >= timestamp_offset + 15 &&
        directory_name.find('-', timestamp_offset) == timestamp_offset + 8 &&
        directory_name.find_first_not_of("0123456789-", timestamp_offset) == std::string::npos) {
      newest_run = std::max(newest_run, {has_started(entry.path()), entry.path()});
    }
  }
  return newest_run.second;
}

void collect_runs(const fs::path& directory, int depth, std::vector<RunSummary>& runs) {
  std::error_code error;
  if (!fs::exists(directory / status_file_name, error)) {
    if (depth == max_listing_depth) return;
    for (const auto& entry : fs::directory_iterator(directory, error)) {
      if (entry.is_directory(error)) collect_runs(entry.path(), depth + 1, runs);
    }
    return;
  }
  try {
    const bool has_lock_owner = is_locked(directory);
    RunStatus status = read_status(directory);
    if (status.state == "running" && !has_lock_owner) status.state = "failed";
    if (status.format_version > 0) runs.push_back({directory, status});
  } catch (const InputError&) {
    runs.push_back({directory, {.state = "damaged"}});
  }
}

}  // namespace

fs::path find_run_directory(const OutputOptions& options) {
  return options.directory.empty() && options.resume ? find_newest_default_directory(options.recipe_name)
                                                     : options.directory;
}

RunDirectory::RunDirectory(const OutputOptions& options) : path_(find_run_directory(options)) {
  std::error_code error;
  is_created_ = !fs::exists(path_, error);
  if (path_.empty()) path_ = create_default_directory(options.recipe_name);
  create_output_directories(path_);
  try {
    acquire_lock();
    validate_contents(options.resume);
  } catch (...) {
    close(lock_descriptor_);
    throw;
  }
}

RunDirectory::~RunDirectory() {
  // A job that failed before its first write leaves no directory. `rmdir` fails if there are other files.
  std::error_code error;
  if (is_created_ && owns_lock() && !fs::exists(path_ / status_file_name, error)) {
    unlink((path_ / lock_file_name).c_str());
    rmdir(path_.c_str());
  }
  close(lock_descriptor_);
}

bool RunDirectory::owns_lock() const {
  struct stat locked_stat{};
  struct stat current_stat{};
  return fstat(lock_descriptor_, &locked_stat) == 0 &&
         stat((path_ / lock_file_name).c_str(), &current_stat) == 0 &&
         locked_stat.st_dev == current_stat.st_dev && locked_stat.st_ino == current_stat.st_ino;
}

const fs::path& RunDirectory::get_verified_path() const {
  if (!owns_lock()) {
    fail("the run directory {} or its {} file was deleted, moved or replaced while this job was running",
         path_.string(), lock_file_name);
  }
  return path_;
}

void RunDirectory::acquire_lock() {
  lock_descriptor_ = open((path_ / lock_file_name).c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666);
  struct flock file_lock{.l_type = F_WRLCK};
  // A job that was just killed may not have released the lock yet.
  for (int attempt = 0; lock_descriptor_ < 0 || fcntl(lock_descriptor_, F_OFD_SETLK, &file_lock) != 0;
       ++attempt) {
    if (lock_descriptor_ < 0 || (errno != EAGAIN && errno != EACCES)) {
      fail_input("{} cannot be locked ({}); choose another --out", path_.string(), std::strerror(errno));
    }
    if (attempt == 20)
      fail_input("{} is in use by another job; stop that job, or choose another --out", path_.string());
    std::this_thread::sleep_for(100ms);
  }
}

void RunDirectory::validate_contents(bool resume) const {
  const int format_version = read_status(path_).format_version;
  if (format_version > run_format_version) {
    fail_input("{} has run format {}, and this headrace reads up to {}; use a later release", path_.string(),
               format_version, run_format_version);
  }
  const bool has_last_checkpoint = fs::exists(get_checkpoint_directory() / last_checkpoint_name);
  if (format_version == 0 && !has_last_checkpoint) {
    for (const char* name : {status_file_name, "recipe.yaml", "metrics.jsonl", "steps.jsonl", "report.html",
                             "checkpoints", "tensorboard"}) {
      if (has_content(path_ / name)) {
        fail_input("{} would be overwritten; choose another --out", (path_ / name).string());
      }
    }
  } else if (!resume) {
    fail_input("{} already contains a run; add --resume to continue it, or choose another --out",
               path_.string());
  } else if (!has_last_checkpoint &&
             (has_content(path_ / "metrics.jsonl") || has_content(path_ / "steps.jsonl"))) {
    fail_input(
        "{} has logs, but no checkpoints/{}; copy another checkpoint to that name, or choose another --out",
        path_.string(), last_checkpoint_name);
  }
}

void RunDirectory::write_status(const RunStatus& status) const {
  write_file(get_verified_path() / status_file_name, to_json(status) + "\n");
}

std::vector<RunSummary> list_runs(const fs::path& root_directory) {
  if (!fs::is_directory(root_directory))
    fail_input("{} is not a directory; pass the directory that contains the runs", root_directory.string());
  std::vector<RunSummary> runs;
  collect_runs(root_directory, 0, runs);
  std::ranges::sort(runs, {}, &RunSummary::path);
  return runs;
}

}  // namespace headrace
