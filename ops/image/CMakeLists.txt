target_sources(sceneops PRIVATE has_unit_range.cpp)
