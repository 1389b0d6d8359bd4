# A project of its own, which uses an installed sceneops. docs/cpp.md says how to build and run it.
cmake_minimum_required(VERSION 3.25)
project(sceneops_example LANGUAGES CXX)

find_package(sceneops 0.1 REQUIRED)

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
