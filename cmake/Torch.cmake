# Imported targets for the torch of Python_EXECUTABLE.
#
# find_package(Torch) is avoided: with a CUDA wheel it demands a toolkit even for a CPU build, and it
# overrides the architecture list and the CUDA flags.
#
#   sceneops_torch        headers, libtorch_cpu and libc10
#   sceneops_torch_cuda   libtorch_cuda and libc10_cuda; exists only for a CUDA build of torch

include("${CMAKE_CURRENT_LIST_DIR}/TorchTargets.cmake")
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
  # CMake leaves indented lines as they are.
  message(FATAL_ERROR
    "sceneops is built against the torch that will load it, but ${Python_EXECUTABLE} cannot import "
    "torch. pip's isolated build hides an installed one. In the environment that will use sceneops:\n"
    "  pip install torch scikit-build-core cmake ninja\n"
    "  pip install --no-build-isolation <the checkout, or git+URL>\n"
    "Or run scripts/build, which makes an environment of its own. Python said:\n${torch_error}")
endif()
list(POP_FRONT torch_facts TORCH_ROOT TORCH_VERSION TORCH_CUDA_VERSION torch_cxx11_abi)
if(TORCH_VERSION VERSION_LESS 2.11)
  message(FATAL_ERROR "sceneops needs torch 2.11 or later, but ${Python_EXECUTABLE} has ${TORCH_VERSION}")
endif()
# Configure again when torch is replaced.
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS "${TORCH_ROOT}/version.py")
set(TORCH_LIBRARY_DIR "${TORCH_ROOT}/lib")

sceneops_import_torch("${TORCH_ROOT}" ${torch_cxx11_abi})

if(NOT TORCH_CUDA_VERSION STREQUAL "none")
  sceneops_keep_linked(torch_cuda "${TORCH_LIBRARY_DIR}/libtorch_cuda.so")
  add_library(sceneops_torch_cuda INTERFACE IMPORTED)
  target_link_libraries(sceneops_torch_cuda INTERFACE
    ${torch_cuda} "${TORCH_LIBRARY_DIR}/libc10_cuda.so")
endif()
