# Sources are found by name, so a new file or family needs no line here:
#
#   *.simd.cpp   is compiled once for each vector width
#   cuda/*       is compiled only with CUDA

sceneops_literal_pattern(pattern "${CMAKE_CURRENT_SOURCE_DIR}")
file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE "${CMAKE_CURRENT_SOURCE_DIR}"
  "${pattern}/[!.]*.cpp" "${pattern}/[!.]*.cu")

foreach(source IN LISTS sources)
  if(source MATCHES "\\.simd\\.cpp$")
    sceneops_add_simd_sources("${source}")
  elseif(SCENEOPS_WITH_CUDA OR NOT source MATCHES "/cuda/")
    target_sources(sceneops PRIVATE "${source}")
  endif()
endforeach()

# No fused multiply-add where a result must round as it does on the CPU: a box, an IoU, and a
# position that decides a block or a pixel.
list(FILTER sources INCLUDE REGEX "^(nms/cuda/.*|detection/cuda/(boxes_3d|candidates|centers)|grid/reconstruction/cuda/(fusion|marching_cubes|rays))\\.cu$")
set_source_files_properties(${sources} TARGET_DIRECTORY sceneops
  PROPERTIES COMPILE_OPTIONS --fmad=false)
