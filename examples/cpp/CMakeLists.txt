# A project of its own, which uses an installed sceneops. docs/cpp.md says how to build and run it.
cmake_minimum_required(VERSION 3.25)
project(sceneops_example LANGUAGES CXX)

find_package(sceneops 0.2 REQUIRED)

# Serves a flow model on a video. Debian has OpenCV's CMake package only with all of its modules,
# so this looks for the two that it needs.
find_path(OPENCV_INCLUDE opencv2/videoio.hpp PATH_SUFFIXES opencv4)
find_library(OPENCV_CORE opencv_core)
find_library(OPENCV_VIDEOIO opencv_videoio)
if(OPENCV_INCLUDE AND OPENCV_CORE AND OPENCV_VIDEOIO)
  add_executable(video-flow video_flow.cpp)
  target_include_directories(video-flow SYSTEM PRIVATE "${OPENCV_INCLUDE}")
  target_link_libraries(video-flow PRIVATE sceneops::serving "${OPENCV_VIDEOIO}" "${OPENCV_CORE}")
else()
  message(STATUS "OpenCV was not found, so video-flow is left out")
endif()

# Calls an operator through its header.
add_executable(suppress suppress.cpp)
target_link_libraries(suppress PRIVATE sceneops::sceneops)

add_library(flow_main OBJECT flow.cpp)
target_link_libraries(flow_main PUBLIC sceneops::torch ${CMAKE_DL_LIBS})

# Runs a saved model. It names no symbol of sceneops, yet the library stays linked.
add_executable(flow-linked)
target_link_libraries(flow-linked PRIVATE flow_main sceneops::sceneops)

# The same program with torch alone, as a server would be: it needs dlopen or LD_PRELOAD.
add_executable(flow-unlinked)
target_link_libraries(flow-unlinked PRIVATE flow_main)
