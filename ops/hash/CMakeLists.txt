target_sources(sceneops PRIVATE checks.cpp embedding.cpp engine.cpp growth.cpp guard.cpp hash.cpp
  rows.cpp whole_map.cpp cpu/kernels.cpp)

if(SCENEOPS_WITH_CUDA)
  target_sources(sceneops PRIVATE cuda/kernels.cpp cuda/stream_order.cpp
    cuda/erase.cu cuda/insert.cu cuda/read.cu)
endif()
