target_sources(sceneops PRIVATE checks.cpp engine.cpp hash.cpp whole_map.cpp cpu/kernels.cpp)

if(SCENEOPS_WITH_CUDA)
  target_sources(sceneops PRIVATE cuda/kernels.cpp cuda/erase.cu cuda/insert.cu cuda/read.cu)
endif()
