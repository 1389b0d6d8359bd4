target_sources(sceneops PRIVATE
  autograd.cpp checks.cpp voxel.cpp cpu/assign.cpp cpu/group.cpp cpu/values.cpp)
sceneops_add_simd_sources(cpu/loops.cpp)

if(SCENEOPS_WITH_CUDA)
  target_sources(sceneops PRIVATE
    cuda/kernels.cpp cuda/assign.cu cuda/copies.cu cuda/group.cu cuda/reduce.cu)
endif()
