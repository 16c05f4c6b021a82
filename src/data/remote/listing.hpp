#pragma once

#include <map>
#include <memory>

#include "data/remote/remote_file.hpp"

namespace headrace::remote {

/// A private directory tree that has an empty file for each remote file that a URL matches, so that the
/// discovery of local shards applies to it. A download replaces an empty file by a link into the cache.
class Listing {
 public:
  /// `url` names a file or a directory, or is a pattern or a list. Throws InputError or Error.
  explicit Listing(const std::string& url);
  Listing(const Listing&) = delete;
  Listing& operator=(const Listing&) = delete;
  ~Listing();

  /// Returns the local equivalent of the URL.
  const std::filesystem::path& get_local_path() const { return local_path_; }
  const RemoteFile& get_file(const std::filesystem::path& local_path) const;
  const std::shared_ptr<const Client>& client() const { return client_; }
  /// Replaces the local paths in `text` by their URLs.
  std::string restore_urls(std::string text) const;

  /// Downloads the files in parallel, and holds them while this object exists. `extra_bytes` stay free.
  void download_files(std::span<const std::filesystem::path> local_paths, uint64_t extra_bytes = 0) const;
  /// Downloads the class lists, color maps and label maps in `local_directory` and in its parent.
  void download_metadata_files(const std::filesystem::path& local_directory);
  /// Ends the process that accesses the files, unless another object shares it.
  void release_client() { client_ = nullptr; }

 private:
  std::filesystem::path get_mirror_path(std::string location) const;
  /// Returns the file's local path.
  std::filesystem::path add_file(RemoteFile file);

  std::shared_ptr<const Client> client_;
  CacheHold hold_;
  std::filesystem::path root_;
  std::filesystem::path local_path_;
  std::map<std::filesystem::path, RemoteFile> files_;
  pid_t owner_pid_;
};

}  // namespace headrace::remote
