# The library that open_accelerator loads.

add_library(headrace_gpu MODULE accelerator.cpp ${PROJECT_SOURCE_DIR}/src/nn/kernels/cuda/kernels.cu)
set_target_properties(headrace_gpu PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${CMAKE_RUNTIME_OUTPUT_DIRECTORY})
target_compile_definitions(headrace_gpu PRIVATE USE_C10D_NCCL)
# The sizes of LibTorch's NCCL classes depend on nccl.h, so use the header that LibTorch was built with.
target_include_directories(headrace_gpu SYSTEM PRIVATE ${TORCH_ROOT}/../nvidia/nccl/include ${CUDAToolkit_INCLUDE_DIRS})
target_include_directories(headrace_gpu PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(headrace_gpu PRIVATE torch::cpu headrace_warnings
  ${TORCH_ROOT}/lib/libtorch_cuda.so ${TORCH_ROOT}/lib/libc10_cuda.so)
target_link_options(headrace_gpu PRIVATE LINKER:--no-undefined)
set_source_files_properties(accelerator.cpp PROPERTIES COMPILE_OPTIONS -O1)
