# Everything but main(), so that the tests can link it.
add_library(sceneops_runner STATIC
  archive.cpp
  arguments.cpp
  call.cpp
  crc32.cpp
  deferred_signals.cpp
  device.cpp
  digest.cpp
  error.cpp
  expectation.cpp
  file.cpp
  json.cpp
  latency.cpp
  load_test.cpp
  memory.cpp
  method_effects.cpp
  model.cpp
  npy.cpp
  npy_header.cpp
  options.cpp
  output.cpp
  package.cpp
  package_errors.cpp
  package_target.cpp
  result_layout.cpp
  results.cpp
  run.cpp
  signature.cpp
  staging.cpp
  torchscript.cpp
  workers.cpp
  zip_directory.cpp
)
find_package(Threads REQUIRED)
target_link_libraries(sceneops_runner
  PUBLIC sceneops_torch
  PRIVATE sceneops::sceneops sceneops_warnings Threads::Threads ${CMAKE_DL_LIBS})
sceneops_group_all(sceneops_runner)

# The operators and torch's CUDA backend register themselves as they load, and these targets keep
# them linked.
add_executable(sceneops-run main.cpp)
target_link_libraries(sceneops-run PRIVATE
  sceneops_runner
  sceneops::sceneops
  $<TARGET_NAME_IF_EXISTS:sceneops_torch_cuda>
  sceneops_warnings
)
