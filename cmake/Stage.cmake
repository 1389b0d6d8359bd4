# Lays the Python package out under SCENEOPS_STAGE as a wheel would, with links to the sources, so
# that a checkout can be imported and edited without installing it.

sceneops_literal_pattern(source_pattern "${PROJECT_SOURCE_DIR}")
sceneops_literal_pattern(stage_pattern "${SCENEOPS_STAGE}")
# All but hidden files and __pycache__.
file(GLOB package_entries CONFIGURE_DEPENDS "${source_pattern}/python/sceneops/[!.]*[!_]")
file(GLOB old_entries "${stage_pattern}/*")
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
file(CREATE_LINK "${PROJECT_SOURCE_DIR}/python/sceneops_launcher" "${SCENEOPS_STAGE}_launcher" SYMBOLIC)

file(REMOVE_RECURSE "${SCENEOPS_STAGE}/include")
foreach(header IN LISTS public_headers)
  set(link "${SCENEOPS_STAGE}/include/sceneops/${header}")
  cmake_path(GET link PARENT_PATH folder)
  file(MAKE_DIRECTORY "${folder}")
  file(CREATE_LINK "${PROJECT_SOURCE_DIR}/${header}" "${link}" SYMBOLIC)
endforeach()
foreach(header IN LISTS top_headers)
  file(CREATE_LINK "${PROJECT_SOURCE_DIR}/${header}" "${SCENEOPS_STAGE}/${header}" SYMBOLIC)
endforeach()
