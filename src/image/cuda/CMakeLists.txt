# The executor is plain C++, and is always built. Only runtime/ needs the CUDA toolkit.

file(GLOB sources CONFIGURE_DEPENDS *.cpp jpeg/*.cpp)
target_sources(headrace_image PRIVATE ${sources})
if(NOT HEADRACE_CUDA)
  target_sources(headrace_image PRIVATE stubs/no_runtime.cpp)
  return()
endif()

# An object library keeps CUDA's link rules away from everything that links the loader.
add_library(headrace_kernel OBJECT runtime/launch.cu)
target_link_libraries(headrace_kernel PRIVATE headrace_core)
# CMake before 3.25.2 does not define this flag.
set(CMAKE_CUDA20_EXTENSION_COMPILE_OPTION -std=c++20)
set_target_properties(headrace_kernel PROPERTIES CUDA_STANDARD 20)
target_compile_options(headrace_kernel PRIVATE --expt-relaxed-constexpr --Werror=all-warnings)

target_sources(headrace_image PRIVATE runtime/cuda_device.cpp $<TARGET_OBJECTS:headrace_kernel>)
target_link_libraries(headrace_image PRIVATE CUDA::cudart_static)
if(NVJPEG_INCLUDE_DIR AND NVJPEG_LIBRARY)
  target_sources(headrace_image PRIVATE runtime/nvjpeg.cpp)
  target_include_directories(headrace_image SYSTEM PRIVATE ${NVJPEG_INCLUDE_DIR})
  # nvJPEG is loaded with dlopen on first use. A wheel gets no rpath, since its build directory is temporary.
  if(NOT SKBUILD)
    cmake_path(GET NVJPEG_LIBRARY PARENT_PATH nvjpeg_directory)
    target_link_options(headrace_image INTERFACE LINKER:-rpath,${nvjpeg_directory})
  endif()
else()
  target_sources(headrace_image PRIVATE stubs/no_nvjpeg.cpp)
endif()
