target_sources(sceneops PRIVATE roi_align.cpp cpu/kernels.cpp cpu/maximum.cpp)
sceneops_add_simd_sources(cpu/loops.cpp)

if(SCENEOPS_WITH_CUDA)
  target_sources(sceneops PRIVATE
    cuda/kernels.cpp cuda/staging.cu cuda/forward.cu cuda/backward.cu cuda/maximum.cu)
endif()
