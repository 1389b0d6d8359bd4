target_sources(sceneops PRIVATE
  chamfer.cpp correlation.cpp grid.cpp grid_reconstruction.cpp hash.cpp image.cpp library.cpp
  nms.cpp roi_align.cpp voxel.cpp)
