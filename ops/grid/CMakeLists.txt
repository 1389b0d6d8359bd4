target_sources(sceneops PRIVATE autograd.cpp checks.cpp composed.cpp grid.cpp
  stored_geometry.cpp cpu/kernels.cpp)
sceneops_add_simd_sources(cpu/loops.cpp)

if(SCENEOPS_WITH_CUDA)
  target_sources(sceneops PRIVATE cuda/kernels.cpp cuda/blend.cu cuda/interpolate.cu)
endif()

add_subdirectory(reconstruction)
