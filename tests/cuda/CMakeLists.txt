# Two executables share these tests: cuda_tests runs the kernels on the host, and device_tests needs a GPU.

add_library(executor_tests OBJECT EXCLUDE_FROM_ALL executor_test.cpp jpeg_test.cpp)
target_include_directories(executor_tests PUBLIC ${PROJECT_SOURCE_DIR}/tests)
target_compile_options(executor_tests PUBLIC -O1)
target_link_libraries(executor_tests PUBLIC headrace_data headrace_warnings GTest::gmock_main)

add_executable(cuda_tests EXCLUDE_FROM_ALL host_test.cpp)
target_link_libraries(cuda_tests PRIVATE executor_tests)
add_test(NAME cuda COMMAND cuda_tests)
add_test(NAME cuda_experimental COMMAND cuda_tests --gtest_filter=CudaExecutor.*)
set_tests_properties(cuda_experimental PROPERTIES ENVIRONMENT HEADRACE_EXPERIMENTAL_CUDA=1)
add_dependencies(tests cuda_tests)

if(HEADRACE_CUDA)
  add_executable(device_tests EXCLUDE_FROM_ALL device_test.cpp)
  target_link_libraries(device_tests PRIVATE executor_tests CUDA::cudart_static)
  add_dependencies(tests device_tests)
endif()
