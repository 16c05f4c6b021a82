#pragma once

#include <string>
#include <string_view>

namespace headrace {

/// Runs `main` of a module of the Python package on `input`, in another process, and returns its result.
/// `purpose` begins a message. The interpreter is HEADRACE_PYTHON, or else the one that the program was built
/// with. Throws InputError or Error, with the module's message.
std::string run_python(const std::string& module, std::string_view input, std::string_view purpose);

}  // namespace headrace
