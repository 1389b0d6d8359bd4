# Imported targets for the torch of Python_EXECUTABLE.
#
# find_package(Torch) is avoided: with a CUDA wheel it demands a toolkit even for a CPU build, and it
# overrides the architecture list and the CUDA flags.
#
#   sceneops_torch        headers, libtorch_cpu and libc10
#   sceneops_torch_cuda   libtorch_cuda and libc10_cuda; exists only for a CUDA build of torch

find_package(Python 3.10 REQUIRED COMPONENTS Interpreter)

execute_process(
  COMMAND "${Python_EXECUTABLE}" -W ignore -c [[
import os, torch
print(os.path.dirname(torch.__file__), torch.__version__, torch.version.cuda or "none",
      int(torch.compiled_with_cxx11_abi()), sep=";")]]
  OUTPUT_VARIABLE torch_facts
  ERROR_VARIABLE torch_error
  RESULT_VARIABLE torch_status
  OUTPUT_STRIP_TRAILING_WHITESPACE)
if(NOT torch_status EQUAL 0)
  message(FATAL_ERROR "${Python_EXECUTABLE} cannot import torch. Install torch first, and build "
                      "with pip's --no-build-isolation or with scripts/build.\n${torch_error}")
endif()
list(POP_FRONT torch_facts TORCH_ROOT TORCH_VERSION TORCH_CUDA_VERSION torch_cxx11_abi)
# Configure again when torch is replaced.
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS "${TORCH_ROOT}/version.py")
set(TORCH_LIBRARY_DIR "${TORCH_ROOT}/lib")

# A library that only registers things uses no symbol of its user's, so --as-needed would drop it.
function(sceneops_keep_linked result library)
  set(${result} "-Wl,--push-state,--no-as-needed \"${library}\" -Wl,--pop-state" PARENT_SCOPE)
endfunction()

add_library(sceneops_torch INTERFACE IMPORTED)
target_include_directories(sceneops_torch INTERFACE
  "${TORCH_ROOT}/include" "${TORCH_ROOT}/include/torch/csrc/api/include")
target_compile_features(sceneops_torch INTERFACE cxx_std_20)
target_compile_definitions(sceneops_torch INTERFACE _GLIBCXX_USE_CXX11_ABI=${torch_cxx11_abi})
target_link_libraries(sceneops_torch INTERFACE
  "${TORCH_LIBRARY_DIR}/libtorch_cpu.so" "${TORCH_LIBRARY_DIR}/libc10.so")

if(NOT TORCH_CUDA_VERSION STREQUAL "none")
  sceneops_keep_linked(torch_cuda "${TORCH_LIBRARY_DIR}/libtorch_cuda.so")
  add_library(sceneops_torch_cuda INTERFACE IMPORTED)
  target_link_libraries(sceneops_torch_cuda INTERFACE
    ${torch_cuda} "${TORCH_LIBRARY_DIR}/libc10_cuda.so")
endif()
