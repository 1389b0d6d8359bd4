target_sources(sceneops PRIVATE
  autograd.cpp chamfer.cpp checks.cpp composed.cpp cpu/kernels.cpp cpu/order.cpp cpu/tree.cpp)
sceneops_add_simd_sources(cpu/places.cpp cpu/scan.cpp cpu/walk.cpp)

if(SCENEOPS_WITH_CUDA)
  target_sources(sceneops PRIVATE
    cuda/kernels.cpp cuda/backward.cu cuda/build.cu cuda/knn.cu cuda/nearest.cu cuda/tiled.cu)
endif()
