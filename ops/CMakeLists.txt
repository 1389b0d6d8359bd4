target_sources(sceneops PRIVATE common/allocation.cpp common/cpu/simd_level.cpp common/waiting.cpp)

add_subdirectory(chamfer)
add_subdirectory(correlation)
add_subdirectory(grid)
add_subdirectory(hash)
add_subdirectory(nms)
add_subdirectory(roi_align)
add_subdirectory(voxel)
