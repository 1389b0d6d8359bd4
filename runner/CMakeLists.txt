# Everything but main(), so that the tests can link it.
add_library(sceneops_runner STATIC
  archive.cpp
  arguments.cpp
  autograd_use.cpp
  crc32.cpp
  deferred_signals.cpp
  device.cpp
  error.cpp
  file.cpp
  latency.cpp
  model.cpp
  npy.cpp
  npy_header.cpp
  options.cpp
  output.cpp
  results.cpp
  run.cpp
  zip_directory.cpp
)
target_link_libraries(sceneops_runner PUBLIC sceneops_torch PRIVATE sceneops_warnings)
sceneops_group_all(sceneops_runner)

# The program names no symbol of the operators or of torch's CUDA backend. Both register themselves
# as they load, and these targets keep them linked.
add_executable(sceneops-run main.cpp)
target_link_libraries(sceneops-run PRIVATE
  sceneops_runner
  sceneops::sceneops
  $<TARGET_NAME_IF_EXISTS:sceneops_torch_cuda>
  sceneops_warnings
)
