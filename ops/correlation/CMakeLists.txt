target_sources(sceneops PRIVATE
  autograd.cpp checks.cpp correlation.cpp options.cpp route.cpp
  cpu/direct.cpp cpu/stencil.cpp cpu/warp.cpp cpu/windows.cpp)
sceneops_add_simd_sources(cpu/correlation_kernels.cpp cpu/warp_kernels.cpp)

if(SCENEOPS_WITH_CUDA)
  target_sources(sceneops PRIVATE
    cuda/kernels.cpp cuda/plan.cpp
    cuda/fma_forward.cu cuda/fma_backward.cu cuda/mma_forward.cu cuda/mma_backward.cu
    cuda/direct.cu cuda/warp.cu cuda/windows.cu)
endif()
