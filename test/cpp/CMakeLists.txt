include("${PROJECT_SOURCE_DIR}/cmake/GoogleTest.cmake")
if(NOT TARGET GTest::gtest_main)
  message(WARNING "GoogleTest is not installed and was not downloaded: the C++ tests are left out")
  return()
endif()

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
list(FILTER sources EXCLUDE REGEX "/test/cpp/launch/[^/]+$")
add_executable(sceneops-tests EXCLUDE_FROM_ALL ${sources}
  # The library hides this, and it needs neither torch nor a GPU.
  "${PROJECT_SOURCE_DIR}/ops/correlation/cuda/plan.cpp")
target_link_libraries(sceneops-tests PRIVATE
  sceneops::sceneops sceneops_runner sceneops_warnings GTest::gtest_main)
sceneops_group_all(sceneops-tests)
# Optimising test bodies would only lengthen the build.
target_compile_options(sceneops-tests PRIVATE -O0)

if(SCENEOPS_WITH_CUDA)
  add_subdirectory(launch)
  add_dependencies(sceneops-tests sceneops-launch-tests)
endif()
