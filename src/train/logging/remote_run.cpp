#include "train/logging/remote_run.hpp"

#include "core/error.hpp"
#include "data/remote/client.hpp"

namespace headrace {

RemoteRun::RemoteRun(const std::string& url, bool may_exist)
    : url_(url.substr(0, url.find_last_not_of('/') + 1)), client_(std::make_shared<remote::Client>()) {
  const std::string name = std::filesystem::path(url_).filename();
  // The report's title is the name of the directory.
  local_directory_ = hold_.create_private_entry(cache_kind::run, name) / name;
  client_->call_operation("download_run",
                          {{"url", url_}, {"path", local_directory_}, {"may_exist", may_exist}});
  shrink_cache();
}

void RemoteRun::upload_changes() const try {
  client_->call_operation("upload_run", nlohmann::json::object());
} catch (const std::runtime_error& error) {
  fail("the run cannot be uploaded: {}. Its latest files are in {}", error.what(), local_directory_.string());
}

}  // namespace headrace
