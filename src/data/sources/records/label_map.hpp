#pragma once

#include <filesystem>
#include <map>
#include <string>

namespace headrace::records {

/// Returns the class names by ID from a label map of the TensorFlow Object Detection API: the only
/// *label*.pbtxt file in `directory`, or else in its parent. Returns an empty map if there is none. Throws
/// InputError.
std::map<int64_t, std::string> find_label_map(const std::filesystem::path& directory);

}  // namespace headrace::records
