target_sources(sceneops PRIVATE correlation.cpp library.cpp roi_align.cpp)
