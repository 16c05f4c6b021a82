#include "core/url.hpp"

#include <algorithm>
#include <map>
#include <mutex>

#include "core/error.hpp"
#include "core/hash.hpp"

namespace headrace {
namespace {

constexpr size_t npos = std::string_view::npos;
constexpr std::string_view scheme_separator = "://";
constexpr std::string_view redaction_prefix = "?redacted-";
constexpr std::string_view scheme_characters = "abcdefghijklmnopqrstuvwxyz0123456789";

std::mutex credentials_mutex;
std::map<std::string, UrlParts> parts_by_redacted_query;

UrlParts parse_url(std::string_view url) {
  const size_t query_start = url.starts_with("http") ? std::min(url.find('?'), url.size()) : url.size();
  UrlParts parts{.location = std::string(url.substr(0, query_start)),
                 .query = std::string(url.substr(query_start))};
  const size_t authority_start = url.find(scheme_separator) + scheme_separator.size();
  const size_t separator_index = parts.location.rfind('@', parts.location.find('/', authority_start));
  if (separator_index != npos) {
    parts.user_information = parts.location.substr(authority_start, separator_index + 1 - authority_start);
    parts.location.erase(authority_start, parts.user_information.size());
  }
  return parts;
}

std::string redact_url(std::string_view url) {
  const UrlParts parts = parse_url(url);
  if (parts.user_information.empty() && (parts.query.empty() || parts.query.starts_with(redaction_prefix)))
    return std::string(url);
  // The hash distinguishes URLs that differ only in their queries.
  const std::string query = fmt::format(
      "{}{:08x}", redaction_prefix,
      static_cast<uint32_t>(Hasher().add(as_bytes(parts.user_information + parts.query)).value()));
  const std::lock_guard lock(credentials_mutex);
  parts_by_redacted_query[query] = parts;
  return parts.location + query;
}

}  // namespace

bool is_url(std::string_view text) {
  const size_t scheme_length = text.find_first_not_of(scheme_characters);
  return scheme_length != npos && scheme_length > 0 &&
         text.substr(scheme_length).starts_with(scheme_separator);
}

std::string redact_urls(std::string_view text) {
  std::string result;
  for (size_t index = 0; (index = text.find(scheme_separator)) != npos;) {
    const size_t start = text.substr(0, index).find_last_not_of(scheme_characters) + 1;
    const size_t end = std::min({text.find_first_of(" \t\n\"", index), text.find("::", index), text.size()});
    result.append(text.substr(0, start)).append(redact_url(text.substr(start, end - start)));
    text.remove_prefix(end);
  }
  return result.append(text);
}

void redact_data_urls(ConfigNode& recipe) {
  if (recipe.find("data") == nullptr) return;
  for (ConfigNode& value : recipe["data"].items) {
    value.text = redact_urls(value.text);
    if (value.kind != ConfigNode::Kind::list) continue;
    for (ConfigNode& item : value.items) item.text = redact_urls(item.text);
  }
}

std::string UrlParts::get_full_url() const {
  return std::string(location).insert(location.find(scheme_separator) + scheme_separator.size(),
                                      user_information) +
         query;
}

UrlParts split_url(std::string_view url) {
  const size_t query_start = url.rfind(redaction_prefix);
  if (query_start == npos) return parse_url(url);
  const std::string hash(url.substr(query_start + redaction_prefix.size()));
  const char* inherited_url = std::getenv(("HEADRACE_URL_" + hash).c_str());
  const std::lock_guard lock(credentials_mutex);
  const auto match = parts_by_redacted_query.find(std::string(url.substr(query_start)));
  if (match == parts_by_redacted_query.end() && inherited_url == nullptr)
    fail_input("the credentials of {} are not stored with a run; pass the complete URL again", url);
  UrlParts parts = match != parts_by_redacted_query.end() ? match->second : parse_url(inherited_url);
  parts.location = url.substr(0, query_start);
  return parts;
}

}  // namespace headrace
