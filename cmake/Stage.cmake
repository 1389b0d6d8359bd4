# Lays the Python package out under SCENEOPS_STAGE as a wheel would, with links to the sources, so
# that a checkout can be imported and edited without installing it.

file(GLOB package_entries CONFIGURE_DEPENDS "${PROJECT_SOURCE_DIR}/python/sceneops/[!.]*[!_]")
file(GLOB old_entries "${SCENEOPS_STAGE}/*")
foreach(entry IN LISTS old_entries)
  if(IS_SYMLINK "${entry}")
    file(REMOVE "${entry}")
  endif()
endforeach()

file(MAKE_DIRECTORY "${SCENEOPS_STAGE}")
foreach(entry IN LISTS package_entries ITEMS "${PROJECT_SOURCE_DIR}/models")
  cmake_path(GET entry FILENAME name)
  file(CREATE_LINK "${entry}" "${SCENEOPS_STAGE}/${name}" SYMBOLIC)
endforeach()
