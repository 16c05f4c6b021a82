#include "train/checkpoint/hf_hub.hpp"

#include <algorithm>
#include <array>
#include <map>

#include "train/python_subprocess.hpp"

namespace headrace {

std::optional<std::string> parse_hub_repository(const std::string& weights) {
  constexpr std::array file_extensions{".safetensors", ".pth", ".pt", ".ckpt", ".bin", ".tar"};
  std::error_code error;
  if (std::filesystem::exists(weights, error)) return {};
  if (weights.starts_with(hub_scheme)) return weights.substr(hub_scheme.size());
  const bool is_file = std::ranges::any_of(
      file_extensions, [&](const char* extension) { return weights.ends_with(extension); });
  return weights.starts_with("timm/") && !is_file ? std::optional(weights) : std::nullopt;
}

std::filesystem::path fetch_weights(const std::string& weights) {
  const auto repository = parse_hub_repository(weights);
  if (!repository) return weights;
  // The preprocessing and the tensors are read at different times, and must come from one revision.
  static std::map<std::string, std::filesystem::path> cached_paths;
  if (!cached_paths.contains(*repository))
    cached_paths.emplace(*repository, run_python_module("_hub", *repository, "fetching " + *repository));
  return cached_paths.at(*repository);
}

}  // namespace headrace
