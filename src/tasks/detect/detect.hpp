#pragma once

#include "tasks/task.hpp"

namespace headrace {

TaskPlan make_detection_plan(Options& options);

}  // namespace headrace
