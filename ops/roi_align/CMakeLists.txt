target_sources(sceneops PRIVATE roi_align.cpp cpu/kernels.cpp)
sceneops_add_simd_sources(cpu/loops.cpp)
