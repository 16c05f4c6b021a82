#pragma once

#include "tasks/task.hpp"

namespace headrace {

TaskPlan make_segmentation_plan(Options& options);

}  // namespace headrace
