#pragma once

#include <filesystem>
#include <memory>
#include <string>

#include "data/cache/eviction.hpp"

namespace headrace {

namespace remote {
class Client;
}

/// A run in object storage, with a working copy in the cache directory.
class RemoteRun {
 public:
  /// Downloads the run at `url`, if there is one. Throws InputError if there is one and `may_exist` is false.
  RemoteRun(const std::string& url, bool may_exist);

  const std::string& url() const { return url_; }
  const std::filesystem::path& local_directory() const { return local_directory_; }
  /// Uploads the changes of the working copy, in an order that leaves a resumable run at every moment. Throws
  /// Error, also if another job has written to the run.
  void upload_changes() const;

 private:
  std::string url_;
  std::shared_ptr<const remote::Client> client_;
  CacheHold hold_;
  std::filesystem::path local_directory_;
};

}  // namespace headrace
