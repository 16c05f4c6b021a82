#include "train/checkpoint/module_trust.hpp"

#include <c10/util/hash.h>

#include <fstream>

#include "core/cache_directory.hpp"
#include "core/error.hpp"

namespace headrace {
namespace {

/// Returns the empty file whose existence marks the module as trusted, or an empty path without a cache.
std::filesystem::path get_marker_path(const std::string& contents) {
  // Forging a trusted module requires a second preimage, which SHA-1 resists.
  const std::string digest = c10::sha1(contents).str();
  try {
    return get_cache_directory("trusted-modules") / digest;
  } catch (const Error&) {
    return {};
  }
}

}  // namespace

void record_trusted_code(const std::string& contents) {
  const std::ofstream marker(get_marker_path(contents));
}

bool is_trusted_code(const std::string& contents) {
  return std::filesystem::exists(get_marker_path(contents));
}

void require_trusted_contents(const std::string& contents, const std::string& name) {
  if (is_trusted_code(contents)) return;
  fail_input(
      "{} is executable code that came with a run, and this account has no record of training it; "
      "if you trust its source, pass --trust-code (trust_code=True in Python)",
      name);
}

}  // namespace headrace
