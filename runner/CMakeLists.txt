# Everything but main.cpp, so that the tests can link it.
add_library(sceneops_runner STATIC
  arguments.cpp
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
  workers.cpp
)
find_package(Threads REQUIRED)
target_link_libraries(sceneops_runner
  PUBLIC sceneops_serving
  PRIVATE sceneops_warnings Threads::Threads)
sceneops_group_all(sceneops_runner)

# torch's CUDA backend registers itself as it loads, and its target keeps it linked.
add_executable(sceneops-run main.cpp)
target_link_libraries(sceneops-run PRIVATE
  sceneops_runner $<TARGET_NAME_IF_EXISTS:sceneops_torch_cuda> sceneops_warnings)
