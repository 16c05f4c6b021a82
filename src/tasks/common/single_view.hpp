#pragma once

#include "core/error.hpp"
#include "tasks/dataset_info.hpp"

namespace headrace {

/// Throws InputError unless the data has one view.
inline void require_single_view(const DatasetInfo& data) {
  if (data.view_count != 1) fail_input("data.views has {} views; this task requires 1", data.view_count);
}

}  // namespace headrace
