target_sources(sceneops PRIVATE
  chamfer.cpp correlation.cpp grid.cpp hash.cpp library.cpp nms.cpp roi_align.cpp voxel.cpp)
