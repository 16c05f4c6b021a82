find_package(ZLIB REQUIRED)
find_library(ISAL_LIBRARY isal REQUIRED)
find_library(LMDB_LIBRARY lmdb REQUIRED)
find_library(PUGIXML_LIBRARY pugixml REQUIRED)

headrace_layer(data cache external loader remote transforms validation
  sources sources/classification sources/common sources/detection sources/pack sources/records sources/segmentation sources/tables
  sources/tables/containers sources/text)
set_source_files_properties(external/python_process.cpp PROPERTIES COMPILE_DEFINITIONS HEADRACE_BUILD_PYTHON="${Python_EXECUTABLE}")
if(HEADRACE_SANITIZE)
  # RapidJSON adds an offset to a null pointer before its stack's first allocation, which UBSan reports.
  set_source_files_properties(sources/detection/coco_parser.cpp sources/segmentation/labelme.cpp
    PROPERTIES COMPILE_OPTIONS -fno-sanitize=pointer-overflow)
endif()
target_link_libraries(headrace_data PUBLIC headrace_image ZLIB::ZLIB PRIVATE ${ISAL_LIBRARY} ${LMDB_LIBRARY} ${PUGIXML_LIBRARY})
