include("${PROJECT_SOURCE_DIR}/cmake/Json.cmake")

# Loads a saved model and calls it.
add_library(sceneops_serving STATIC
  archive.cpp
  device.cpp
  error.cpp
  model.cpp
  package.cpp
  package_errors.cpp
  result_layout.cpp
  signature.cpp
  torchscript.cpp
)
target_link_libraries(sceneops_serving
  PUBLIC sceneops::sceneops
  PRIVATE sceneops_json sceneops_warnings ${CMAKE_DL_LIBS})
sceneops_group_all(sceneops_serving)
# torch's CRC header puts macros and short names into the global namespace.
set_source_files_properties(archive.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
