#pragma once

#include <filesystem>
#include <optional>
#include <string>

namespace headrace {

constexpr std::string_view hub_scheme = "hf-hub:";

/// Returns the Hugging Face Hub repository that `weights` names as "timm/NAME" or "hf-hub:OWNER/NAME".
/// Returns nullopt for any other value, and for an existing path.
std::optional<std::string> parse_hub_repository(const std::string& weights);

/// Returns the local path of `weights`. For a Hub repository, this is its file in the Hugging Face cache,
/// which is downloaded if necessary. Throws InputError or Error.
std::filesystem::path fetch_weights(const std::string& weights);

}  // namespace headrace
