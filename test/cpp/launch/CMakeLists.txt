# The library's own compiled launchers, linked with a fake CUDA runtime. That is a program of its
# own, so that the other tests keep the real runtime.

# As an archive, so that only the launchers under test are linked.
add_library(sceneops_launchers STATIC EXCLUDE_FROM_ALL
  "$<FILTER:$<TARGET_OBJECTS:sceneops>,INCLUDE,\\.cu\\.o$>"
  "${PROJECT_SOURCE_DIR}/ops/correlation/cuda/plan.cpp")
add_dependencies(sceneops_launchers sceneops)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(sceneops-launch-tests EXCLUDE_FROM_ALL ${sources})
sceneops_group_all(sceneops-launch-tests)
target_include_directories(sceneops-launch-tests SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS})
target_link_libraries(sceneops-launch-tests PRIVATE
  sceneops_launchers sceneops_warnings GTest::gtest_main)
target_compile_options(sceneops-launch-tests PRIVATE -O0)
