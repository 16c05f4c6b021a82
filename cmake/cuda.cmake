# Enables CUDA if nvcc is found, sets HEADRACE_CUDA, and locates nvJPEG.

include(CheckLanguage)
check_language(CUDA)
include(CMakeDependentOption)
cmake_dependent_option(HEADRACE_CUDA "Build with CUDA support" ON CMAKE_CUDA_COMPILER OFF)

if(HEADRACE_CUDA)
  # 75-virtual is PTX, which the driver JIT-compiles for any GPU from Turing on that has no machine code.
  if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
    set(CMAKE_CUDA_ARCHITECTURES 75-virtual 80-real 90-real)
  endif()
  set(CMAKE_CUDA_STANDARD 17)
  set(CMAKE_CUDA_COMPILER_LAUNCHER ${CMAKE_CXX_COMPILER_LAUNCHER})
  enable_language(CUDA)
  find_package(CUDAToolkit REQUIRED)

  # nvJPEG comes from the Python package nvidia-nvjpeg, or else from the CUDA toolkit.
  find_package(Python COMPONENTS Interpreter)
  execute_process(COMMAND ${Python_EXECUTABLE} -c "import nvidia; print(*nvidia.__path__, sep=';', end='')"
    OUTPUT_VARIABLE nvidia_package_paths ERROR_QUIET)
  set(cuda_major ${CUDAToolkit_VERSION_MAJOR})
  find_path(NVJPEG_INCLUDE_DIR nvjpeg.h HINTS ${nvidia_package_paths} ${CUDAToolkit_INCLUDE_DIRS} PATH_SUFFIXES cu${cuda_major}/include)
  find_library(NVJPEG_LIBRARY libnvjpeg.so.${cuda_major} HINTS ${nvidia_package_paths} ${CUDAToolkit_LIBRARY_DIR} PATH_SUFFIXES cu${cuda_major}/lib)
  message(STATUS "nvJPEG: ${NVJPEG_LIBRARY}")
endif()
