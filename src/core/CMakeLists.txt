find_package(fmt REQUIRED)
find_package(yaml-cpp REQUIRED)
find_package(Threads REQUIRED)
find_package(nlohmann_json REQUIRED)
find_library(UTF8PROC_LIBRARY utf8proc REQUIRED)

headrace_layer(core text)
target_link_libraries(headrace_core PUBLIC fmt::fmt Threads::Threads nlohmann_json::nlohmann_json ${UTF8PROC_LIBRARY} PRIVATE yaml-cpp)
target_compile_definitions(headrace_core PUBLIC HEADRACE_VERSION="${PROJECT_VERSION}")
