cmake_minimum_required(VERSION 3.25)
project(headrace VERSION 0.1.0 LANGUAGES CXX)

option(HEADRACE_TRAINER "Build the trainer, which needs LibTorch" ON)
option(HEADRACE_PYTHON "Build the Python module" ON)
option(HEADRACE_TESTS "Define the target `tests`" ON)
set(HEADRACE_SANITIZE "" CACHE STRING "Sanitizers, as -fsanitize takes them")

include(cmake/settings.cmake)
include(cmake/cuda.cmake)

# Each layer links only layers above it.
add_subdirectory(src/core)
add_subdirectory(src/image)
add_subdirectory(src/data)
if(HEADRACE_TESTS)
  add_subdirectory(tests/cuda)
endif()

if(HEADRACE_TRAINER)
  include(cmake/torch.cmake)
  add_subdirectory(src/distributed)
  add_subdirectory(src/nn)
  add_subdirectory(src/tasks)
  add_subdirectory(src/train)
  add_subdirectory(src/cli)
  if(SKBUILD)
    include(cmake/wheel.cmake)
  else()
    include(cmake/install.cmake)
  endif()
endif()

if(HEADRACE_TESTS AND HEADRACE_TRAINER)
  add_subdirectory(tests/fuzz)
  add_subdirectory(tests/simulated)
endif()

if(HEADRACE_PYTHON)
  add_subdirectory(python)
  add_subdirectory(benchmarks/loader)
endif()

if(HEADRACE_TRAINER AND HEADRACE_TESTS)
  # A test builds this example against the installed package. The target only lets the linters read it.
  add_library(custom_task_example OBJECT EXCLUDE_FROM_ALL examples/custom_task/rotation.cpp)
  target_link_libraries(custom_task_example PRIVATE headrace_cli headrace_warnings)
endif()
