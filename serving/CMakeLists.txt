include("${PROJECT_SOURCE_DIR}/cmake/Json.cmake")

sceneops_literal_pattern(pattern "${CMAKE_CURRENT_SOURCE_DIR}")
file(GLOB sources CONFIGURE_DEPENDS "${pattern}/[!.]*.cpp")
add_library(sceneops_serving SHARED ${sources})
add_library(sceneops::serving ALIAS sceneops_serving)
# torch's CUDA backend registers itself as it loads, and its target keeps it linked.
target_link_libraries(sceneops_serving
  PUBLIC sceneops::sceneops
  PRIVATE $<TARGET_NAME_IF_EXISTS:sceneops_torch_cuda> sceneops_json sceneops_warnings
          sceneops_openmp ${CMAKE_DL_LIBS})
target_link_options(sceneops_serving PRIVATE LINKER:--no-undefined)
if(SCENEOPS_WITH_CUDA)
  target_link_libraries(sceneops_serving PRIVATE CUDA::cudart)
  target_compile_definitions(sceneops_serving PRIVATE SCENEOPS_WITH_CUDA)
endif()
sceneops_group_all(sceneops_serving)
# torch's CRC header puts macros and short names into the global namespace.
set_source_files_properties(archive.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
