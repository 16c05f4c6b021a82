#pragma once

#include <string_view>

#include "core/error.hpp"

namespace headrace {

/// Throws InputError for a user's module that the trainer cannot run correctly. `cause` is a clause that
/// refers to the module as "it".
[[noreturn]] inline void throw_unsupported_module(std::string_view module_name, std::string_view cause) {
  fail_input("{} cannot be trained: {}", module_name, cause);
}

[[noreturn]] inline void throw_unsaved_attribute(std::string_view module_name,
                                                 std::string_view attribute_name) {
  throw_unsupported_module(
      module_name,
      fmt::format("it assigns to self.{} in forward, which checkpoints would not save; use a buffer instead",
                  attribute_name));
}

}  // namespace headrace
