#pragma once

// Code that a run directory or a checkpoint supplies is loaded only with --trust-code, or if this account has
// trained the same bytes.

#include <string>

namespace headrace {

/// Records that this account trains `contents`: a file, or a factory call. Does nothing if the cache is not
/// writable.
void record_trusted_code(const std::string& contents);

bool is_trusted_code(const std::string& contents);

/// Throws InputError, naming `name`, unless `record_trusted_code` was called with the same contents.
void require_trusted_contents(const std::string& contents, const std::string& name);

}  // namespace headrace
