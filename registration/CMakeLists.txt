target_sources(sceneops PRIVATE correlation.cpp library.cpp nms.cpp roi_align.cpp voxel.cpp)
