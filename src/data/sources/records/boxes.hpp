#pragma once

#include "data/sources/detection/detection_source.hpp"
#include "data/sources/records/shard_index.hpp"

namespace headrace::records {

/// Moves the boxes out of `shards`, and maps their class IDs and names to class indices. `directory` may
/// contain a label map. Throws InputError.
DetectionAnnotations extract_annotations(std::vector<Shard>& shards, const std::filesystem::path& directory);

}  // namespace headrace::records
