# Decides whether to build the CUDA kernels (SCENEOPS_WITH_CUDA), and for which GPUs.

set(SCENEOPS_CUDA AUTO CACHE STRING "Build the CUDA kernels: AUTO, ON or OFF")
set(TORCH_CUDA_ARCH_LIST "$ENV{TORCH_CUDA_ARCH_LIST}" CACHE STRING
    "GPU architectures, such as 8.0;9.0+PTX; empty for the common ones")

include("${CMAKE_CURRENT_LIST_DIR}/Architectures.cmake")

set(obstacle "")
if(NOT SCENEOPS_CUDA)
  set(obstacle "SCENEOPS_CUDA is OFF")
elseif(NOT TARGET sceneops_torch_cuda)
  set(obstacle "this torch has no CUDA support")
else()
  find_package(CUDAToolkit QUIET)
  string(REGEX MATCH "^[0-9]+" torch_cuda_major "${TORCH_CUDA_VERSION}")
  if(NOT CUDAToolkit_FOUND OR NOT CUDAToolkit_NVCC_EXECUTABLE)
    set(obstacle "no CUDA toolkit was found")
  elseif(NOT CUDAToolkit_VERSION_MAJOR EQUAL torch_cuda_major)
    set(obstacle "the toolkit is CUDA ${CUDAToolkit_VERSION}, but torch uses ${TORCH_CUDA_VERSION}")
  elseif(CUDAToolkit_VERSION VERSION_LESS 12.5) # It brought cudaGetDriverEntryPointByVersion.
    set(obstacle "the toolkit is CUDA ${CUDAToolkit_VERSION}, but sceneops needs 12.5 or later")
  endif()
endif()

if(obstacle)
  if(SCENEOPS_CUDA AND NOT SCENEOPS_CUDA STREQUAL "AUTO")
    message(FATAL_ERROR "SCENEOPS_CUDA is ON, but ${obstacle}")
  endif()
  set(SCENEOPS_WITH_CUDA OFF)
  set(SCENEOPS_WHY_NO_CUDA "${obstacle}")
  set(SCENEOPS_BUILD_SUMMARY "for the CPU only (${obstacle})")
else()
  set(architecture_list "${TORCH_CUDA_ARCH_LIST}")
  if(NOT architecture_list)
    sceneops_default_architectures(architecture_list ${CUDAToolkit_VERSION})
  endif()
  sceneops_parse_architectures(CMAKE_CUDA_ARCHITECTURES "${architecture_list}"
                               "${CUDAToolkit_NVCC_EXECUTABLE}")
  if(NOT CMAKE_CUDA_COMPILER)
    set(CMAKE_CUDA_COMPILER "${CUDAToolkit_NVCC_EXECUTABLE}")
  endif()
  set(CMAKE_CUDA_RUNTIME_LIBRARY Shared) # One runtime in the process: torch's.
  enable_language(CUDA)
  set(SCENEOPS_WITH_CUDA ON)
  set(SCENEOPS_CUDA_VERSION ${CUDAToolkit_VERSION})
  string(REGEX REPLACE "[,;]" " " SCENEOPS_ARCHITECTURES "${architecture_list}")
  set(SCENEOPS_BUILD_SUMMARY "with CUDA ${CUDAToolkit_VERSION} for ${architecture_list}")
endif()
