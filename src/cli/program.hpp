#pragma once

namespace headrace {

/// Runs the `headrace` command line, and exits the process with the command's status.
[[noreturn]] void run_program(int argc, char** argv);

}  // namespace headrace
