#pragma once

#include <dlfcn.h>

#include "core/error.hpp"

namespace headrace::cuda {

/// A shared library that is loaded with dlopen and never unloaded. Failures throw Error.
class SharedLibrary {
 public:
  /// `display_name` identifies the library in error messages.
  SharedLibrary(const std::string& file, std::string_view display_name)
      : handle_(dlopen(file.c_str(), RTLD_LAZY)) {
    if (handle_ == nullptr) fail("{} cannot be loaded ({})", display_name, dlerror());
  }

  template <class Function>
  Function* find_symbol(const char* name) const {
    void* address = dlsym(handle_, name);
    if (address == nullptr) fail("{}", dlerror());
    return reinterpret_cast<Function*>(address);
  }

 private:
  void* handle_;
};

}  // namespace headrace::cuda
