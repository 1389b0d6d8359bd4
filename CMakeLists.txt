cmake_minimum_required(VERSION 3.25)
project(sceneops VERSION 0.2.0 LANGUAGES CXX)

option(SCENEOPS_TESTS "Build the C++ tests" OFF)
option(SCENEOPS_WERROR "Treat warnings as errors" OFF)
option(SCENEOPS_PORTABLE "Build a wheel for other machines: for every GPU, and with no path of this one" OFF)
option(SCENEOPS_DOWNLOAD "Download nlohmann-json and GoogleTest where they are not installed" ON)

if(SKBUILD_STATE STREQUAL "editable")
  message(FATAL_ERROR "sceneops has no editable install. Leave out pip's -e, or run scripts/build, "
    "whose .venv imports the package straight from the checkout.")
endif()

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_CUDA_STANDARD 20)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_CUDA_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_BUILD_RPATH_USE_ORIGIN ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

include(cmake/Patterns.cmake)
include(cmake/Torch.cmake)
include(cmake/Cuda.cmake)
include(cmake/Simd.cmake)
include(cmake/Unity.cmake)
include(cmake/Quick.cmake)
# at::parallel_for is silently serial in code compiled without OpenMP.
find_package(OpenMP REQUIRED COMPONENTS CXX)
# By flag, not by file: the process uses torch's own libgomp, which CMake would call a conflict.
separate_arguments(openmp_flags NATIVE_COMMAND "${OpenMP_CXX_FLAGS}")
add_library(sceneops_openmp INTERFACE)
target_compile_options(sceneops_openmp INTERFACE "$<$<COMPILE_LANGUAGE:CXX>:${openmp_flags}>")
target_link_options(sceneops_openmp INTERFACE ${openmp_flags})

include_directories("${PROJECT_SOURCE_DIR}")
add_library(sceneops_warnings INTERFACE)
target_compile_options(sceneops_warnings INTERFACE
  "$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra;$<$<BOOL:${SCENEOPS_WERROR}>:-Werror>>"
  # GCC takes an empty std::optional for an uninitialised one, depending on what it inlines.
  "$<$<COMPILE_LANG_AND_ID:CXX,GNU>:-Wno-error=maybe-uninitialized>")

add_library(sceneops SHARED)
target_link_libraries(sceneops PUBLIC sceneops_torch PRIVATE sceneops_warnings sceneops_openmp)
target_include_directories(sceneops PUBLIC "${PROJECT_SOURCE_DIR}" "${PROJECT_SOURCE_DIR}/include")
target_link_options(sceneops PRIVATE LINKER:--no-undefined)
# Arithmetic shared with CUDA must round as written; the vector kernels opt back in.
target_compile_options(sceneops PRIVATE $<$<COMPILE_LANGUAGE:CXX>:-ffp-contract=off>)
if(SCENEOPS_WITH_CUDA)
  target_link_libraries(sceneops PRIVATE sceneops_torch_cuda CUDA::cudart)
  target_compile_definitions(sceneops PRIVATE SCENEOPS_WITH_CUDA
    "$<$<COMPILE_LANGUAGE:CXX>:SCENEOPS_ARCHITECTURES=\"${SCENEOPS_ARCHITECTURES}\">")
endif()
add_subdirectory(ops)
# After the operators, whose implementations these refer to.
sceneops_literal_pattern(source_pattern "${PROJECT_SOURCE_DIR}")
file(GLOB registrations CONFIGURE_DEPENDS "${source_pattern}/registration/[!.]*.cpp")
target_sources(sceneops PRIVATE ${registrations})
sceneops_group_by_family(sceneops)

# What programs link: the library, kept even if they only load models that use it.
add_library(sceneops_linked INTERFACE)
add_library(sceneops::sceneops ALIAS sceneops_linked)
sceneops_keep_linked(kept_library "$<TARGET_FILE:sceneops>")
target_link_libraries(sceneops_linked INTERFACE ${kept_library} sceneops)

add_subdirectory(serving)
add_subdirectory(runner)
if(SCENEOPS_QUICK)
  sceneops_make_quick()
endif()

set(SCENEOPS_STAGE "${PROJECT_BINARY_DIR}/stage/sceneops")
include(cmake/Package.cmake)
if(NOT SKBUILD)
  include(cmake/Stage.cmake)
endif()

if(SCENEOPS_TESTS)
  add_subdirectory(test/cpp)
endif()

set(summary "sceneops is built against torch ${TORCH_VERSION}, ${SCENEOPS_BUILD_SUMMARY}")
message(STATUS "${summary}")
file(WRITE "${PROJECT_BINARY_DIR}/summary.txt" "${summary}\n")
