target_sources(sceneops PRIVATE library.cpp)
