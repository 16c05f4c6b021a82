headrace_torch_layer(tasks classify common detect segment ssl text)
target_link_libraries(headrace_tasks PUBLIC headrace_nn)
