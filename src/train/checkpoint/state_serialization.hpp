#pragma once

#include <string>
#include <string_view>

#include "train/logging/run_status.hpp"
#include "train/trainer_state.hpp"

namespace headrace {

// These functions serialize the trainer state and the run status as JSON. Optional keys may be added, but no
// key may be renamed. The parsers throw InputError, naming `file_name`.

std::string to_json(const TrainerState& state);
TrainerState parse_trainer_state(std::string_view text, const std::string& file_name);

std::string to_json(const RunStatus& status);
RunStatus parse_run_status(std::string_view text, const std::string& file_name);

}  // namespace headrace
