#pragma once

#include <string>
#include <string_view>

#include "core/config_node.hpp"

// The credentials of a URL are its user information and, for HTTP, its query. They stay in this process's
// memory, and everything else uses the redacted URL, in which "?redacted-HASH" replaces them.

namespace headrace {

/// Returns whether `text` starts with a scheme and "://".
bool is_url(std::string_view text);

/// Redacts each URL in `text`. A URL ends at whitespace, a double quote or "::".
std::string redact_urls(std::string_view text);
/// Redacts the paths in the section `data` of `recipe`. The arguments of a dataset factory are unchanged.
void redact_data_urls(ConfigNode& recipe);

struct UrlParts {
  std::string location;          ///< The URL without credentials.
  std::string user_information;  ///< Empty, or ends with "@".
  std::string query;             ///< Empty, or starts with "?".

  std::string get_full_url() const;
};

/// Splits a URL, which may be redacted. Throws InputError if another process has redacted it, unless
/// the environment variable HEADRACE_URL_<HASH> has the complete URL.
UrlParts split_url(std::string_view url);

}  // namespace headrace
