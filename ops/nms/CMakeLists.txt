target_sources(sceneops PRIVATE
  autograd.cpp checks.cpp nms.cpp cpu/grid.cpp cpu/kernels.cpp cpu/order.cpp cpu/tree.cpp)
sceneops_add_simd_sources(cpu/search_kernels.cpp)

if(SCENEOPS_WITH_CUDA)
  set(kernels
    cuda/bulk.cu cuda/decide.cu cuda/line_up.cu cuda/merge_sort.cu cuda/relay.cu cuda/results.cu
    cuda/search.cu cuda/sweep.cu cuda/tree.cu)
  target_sources(sceneops PRIVATE cuda/kernels.cpp cuda/pipelines.cpp ${kernels})
  # An IoU must round as it does on the CPU.
  set_source_files_properties(${kernels} TARGET_DIRECTORY sceneops
    PROPERTIES COMPILE_OPTIONS --fmad=false)
endif()
