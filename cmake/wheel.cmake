# Installs the trainer's files into a wheel. headrace._cli locates LibTorch and starts the executable.

file(WRITE ${PROJECT_BINARY_DIR}/torch_version ${TORCH_VERSION})
install(FILES ${PROJECT_BINARY_DIR}/torch_version DESTINATION headrace/bin)
foreach(target headrace headrace_gpu)
  if(TARGET ${target})
    set_target_properties(${target} PROPERTIES INSTALL_RPATH $ORIGIN/../../nvidia/cu13/lib)
    install(TARGETS ${target} DESTINATION headrace/bin)
  endif()
endforeach()
