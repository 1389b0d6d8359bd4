target_sources(sceneops PRIVATE correlation.cpp library.cpp)
