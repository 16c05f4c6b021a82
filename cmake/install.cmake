# Installs the executable, and the libraries, headers and CMake package that a project with custom tasks needs.

set(layers core image data distributed nn serialization tasks train export cli)
list(TRANSFORM layers PREPEND headrace_)
install(TARGETS ${layers} headrace_warnings EXPORT headrace COMPONENT trainer INCLUDES DESTINATION include/headrace)

# The API of custom tasks is public, with every header that it includes. All other headers are internal.
set(pending_headers
  cli/program.hpp nn/backbones/backbone.hpp nn/layers/functional.hpp nn/layers/layers.hpp tasks/evaluation.hpp
  tasks/ssl/method.hpp tasks/ssl/modules.hpp)
set(public_headers "")
while(pending_headers)
  list(POP_FRONT pending_headers header)
  if(NOT header IN_LIST public_headers)
    list(APPEND public_headers ${header})
    file(STRINGS src/${header} includes REGEX "^#include \"")
    list(TRANSFORM includes REPLACE "^#include \"([^\"]+)\".*" "\\1")
    list(APPEND pending_headers ${includes})
    cmake_path(GET header PARENT_PATH directory)
    install(FILES src/${header} DESTINATION include/headrace/${directory} COMPONENT trainer)
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS src/${header})
  endif()
endwhile()

foreach(target headrace headrace_gpu)
  if(TARGET ${target})
    set_target_properties(${target} PROPERTIES INSTALL_RPATH ${TORCH_ROOT}/lib)
    install(TARGETS ${target} DESTINATION bin COMPONENT trainer)
  endif()
endforeach()

configure_file(cmake/headrace-config.cmake.in headrace-config.cmake @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/headrace-config.cmake cmake/torch_target.cmake
  DESTINATION lib/cmake/headrace COMPONENT trainer)
install(EXPORT headrace FILE targets.cmake DESTINATION lib/cmake/headrace COMPONENT trainer)
