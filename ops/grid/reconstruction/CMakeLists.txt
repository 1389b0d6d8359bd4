target_sources(sceneops PRIVATE
  cameras.cpp checks.cpp reconstruction.cpp cpu/filter.cpp cpu/fusion.cpp cpu/mesh.cpp cpu/rays.cpp)
sceneops_add_simd_sources(cpu/stencil.cpp)

if(SCENEOPS_WITH_CUDA)
  set(exact_kernels cuda/fusion.cu cuda/mesh.cu cuda/rays.cu)
  target_sources(sceneops PRIVATE cuda/kernels.cpp cuda/filter.cu ${exact_kernels})
  # Positions must round as they do on the CPU, to fall in the same block or pixel.
  set_source_files_properties(${exact_kernels} TARGET_DIRECTORY sceneops
    PROPERTIES COMPILE_OPTIONS --fmad=false)
endif()
