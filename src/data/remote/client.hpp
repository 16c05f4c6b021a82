#pragma once

#include <functional>
#include <nlohmann/json.hpp>
#include <span>

#include "data/external/python_service.hpp"

namespace headrace::remote {

/// Sends requests to a Python process that accesses remote storage through fsspec.
/// python/headrace/_remote/service.py lists the operations. All threads and forked processes may share it.
class Client {
 public:
  using ProgressCallback = std::function<void(uint64_t byte_count)>;

  Client();

  /// Returns the result of an operation, and writes its binary output to `output`. `on_progress` receives the
  /// number of new bytes of a transfer. An `InterruptScope` cancels the operation. Throws InputError if a
  /// file is missing or access is denied, and Error for other failures.
  nlohmann::json call_operation(const std::string& name, const nlohmann::json& arguments,
                                const ProgressCallback& on_progress = {},
                                std::span<uint8_t> output = {}) const;

 private:
  PythonService service_;
};

}  // namespace headrace::remote
