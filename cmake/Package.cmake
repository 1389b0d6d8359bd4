# What other programs use: the libraries, the runner, the public headers and the CMake package. The
# staged Python package, `cmake --install` and the wheel all hold them in one layout.

include(CMakePackageConfigHelpers)

# The public headers are those that the umbrella header lists.
set(umbrella_header include/sceneops/sceneops.h)
set(top_headers ${umbrella_header} include/sceneops/predictor.h)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS "${umbrella_header}")
file(STRINGS "${PROJECT_SOURCE_DIR}/${umbrella_header}" public_headers REGEX "^#include")
list(TRANSFORM public_headers REPLACE "^#include \"(.*)\"$" "\\1")

set_target_properties(sceneops sceneops_serving PROPERTIES
  LIBRARY_OUTPUT_DIRECTORY "${SCENEOPS_STAGE}/lib")
set_target_properties(sceneops-run PROPERTIES RUNTIME_OUTPUT_DIRECTORY "${SCENEOPS_STAGE}/bin")

set(package "${SCENEOPS_STAGE}/lib/cmake/sceneops")
configure_file(cmake/sceneopsConfig.cmake.in "${package}/sceneopsConfig.cmake" @ONLY)
configure_file(cmake/TorchTargets.cmake "${package}/TorchTargets.cmake" COPYONLY)
write_basic_package_version_file("${package}/sceneopsConfigVersion.cmake"
  COMPATIBILITY SameMajorVersion)
# Python reads this before it loads the library, and when it cannot.
configure_file(cmake/sceneops-build.json.in "${SCENEOPS_STAGE}/lib/sceneops-build.json" @ONLY)

# Where installed files look for torch: in a wheel, first beside the package; then where it is now.
set(torch_roots "${TORCH_ROOT}")
if(SCENEOPS_PORTABLE)
  set(torch_roots "")
endif()
set(destination "")
if(SKBUILD)
  list(PREPEND torch_roots "$ORIGIN/../../torch")
  set(destination sceneops/)
endif()
set(run_path "")
foreach(root IN LISTS torch_roots)
  list(APPEND run_path "${root}/lib")
  if(SCENEOPS_WITH_CUDA)
    # torch's wheels bring the CUDA runtime, so that the machine needs no toolkit.
    list(APPEND run_path
      "${root}/../nvidia/cu${CUDAToolkit_VERSION_MAJOR}/lib" "${root}/../nvidia/cuda_runtime/lib")
  endif()
endforeach()
set_target_properties(sceneops PROPERTIES INSTALL_RPATH "${run_path}")
set_target_properties(sceneops_serving PROPERTIES INSTALL_RPATH "$ORIGIN;${run_path}")
set_target_properties(sceneops-run PROPERTIES INSTALL_RPATH "$ORIGIN/../lib;${run_path}")
# The toolkit's own runtime comes last, for a torch that brings none.
if(NOT SCENEOPS_PORTABLE)
  set_target_properties(sceneops sceneops_serving sceneops-run PROPERTIES
    INSTALL_RPATH_USE_LINK_PATH ON)
endif()

install(TARGETS sceneops sceneops_serving sceneops-run
        LIBRARY DESTINATION ${destination}lib RUNTIME DESTINATION ${destination}bin)
install(FILES "${SCENEOPS_STAGE}/lib/sceneops-build.json" DESTINATION ${destination}lib)
install(DIRECTORY "${package}" DESTINATION ${destination}lib/cmake)
install(FILES ${top_headers} DESTINATION ${destination}include/sceneops)
foreach(header IN LISTS public_headers)
  cmake_path(GET header PARENT_PATH folder)
  install(FILES "${header}" DESTINATION ${destination}include/sceneops/${folder})
endforeach()
