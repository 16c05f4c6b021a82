# Defines the target torch::cpu from the `torch` package at TORCH_ROOT.

# The package's include directory also bundles fmt and protobuf, which must not shadow the system's.
set(torch_include ${PROJECT_BINARY_DIR}/torch/include)
file(MAKE_DIRECTORY ${torch_include})
foreach(subdirectory ATen c10 caffe2 torch)
  file(CREATE_LINK ${TORCH_ROOT}/include/${subdirectory} ${torch_include}/${subdirectory} SYMBOLIC)
endforeach()

# Gloo's headers are Debian's, but its code is the copy inside libtorch_cpu.
add_library(torch::cpu INTERFACE IMPORTED GLOBAL)
target_include_directories(torch::cpu INTERFACE ${torch_include} ${torch_include}/torch/csrc/api/include)
target_compile_definitions(torch::cpu INTERFACE USE_DISTRIBUTED USE_C10D_GLOO)
target_link_libraries(torch::cpu INTERFACE
  ${TORCH_ROOT}/lib/libtorch_cpu.so ${TORCH_ROOT}/lib/libc10.so ${TORCH_ROOT}/lib/libgomp.so.1)
