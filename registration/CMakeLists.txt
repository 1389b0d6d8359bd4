target_sources(sceneops PRIVATE chamfer.cpp correlation.cpp library.cpp nms.cpp roi_align.cpp voxel.cpp)
