#pragma once

#include "data/sources/source.hpp"
#include "data/sources/source_options.hpp"

// Reconciles the masks of a pack, which are class indices, with the options that it is opened with. In both
// functions, `pack.get_inferred_options()` must return the stored options. They throw InputError.

namespace headrace::pack {

/// The key of the class count in the inferred options.
constexpr std::string_view class_count_key = "task.classes";

/// Rejects a pack whose masks were converted to other labels than `options` would give.
void check_mask_encoding(const Source& pack, const std::string& path, const SourceOptions& options);

/// Returns the class count of a pack without class names, as its source directory would infer it.
int infer_mask_class_count(const Source& pack, const std::string& path, const SourceOptions& options);

}  // namespace headrace::pack
