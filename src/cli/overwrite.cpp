#include "cli/overwrite.hpp"

#include "core/error.hpp"
#include "core/file_io.hpp"

namespace headrace {

void check_overwrite(const std::filesystem::path& path, std::string_view description,
                     const std::function<bool(std::string_view)>& is_previous_output) {
  std::error_code error;
  if (!std::filesystem::exists(path, error)) return;
  if (std::filesystem::is_regular_file(path)) {
    const MappedFile file(path);
    if (file.bytes().empty() || is_previous_output(as_text(file.bytes()))) return;
  }
  fail_input(
      "{} exists and is not {} that headrace wrote, and would be overwritten; choose another path, or remove "
      "it",
      path.string(), description);
}

}  // namespace headrace
