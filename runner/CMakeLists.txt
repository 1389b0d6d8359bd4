# Everything but main.cpp, so that the tests can link it.
add_library(sceneops_runner STATIC
  caller.cpp
  deferred_signals.cpp
  file.cpp
  load_test.cpp
  npy.cpp
  npy_header.cpp
  options.cpp
  output.cpp
  results.cpp
  staging.cpp
  timing.cpp
  torch_output.cpp
  workers.cpp
)
find_package(Threads REQUIRED)
target_link_libraries(sceneops_runner
  PUBLIC sceneops_serving
  PRIVATE sceneops_warnings Threads::Threads)
sceneops_group_all(sceneops_runner)

add_executable(sceneops-run main.cpp)
target_link_libraries(sceneops-run PRIVATE sceneops_runner sceneops_warnings)
