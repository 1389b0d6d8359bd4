# Most of the time for a C++ file, in the compiler and in clang-tidy alike, goes to torch's headers.
# So files are compiled in groups, within which names in unnamed namespaces must differ.

option(SCENEOPS_ONE_UNIT "Compile all families together: less work in all, but more for each edit" OFF)

# A group for each family of the library: ops/FAMILY/ and then registration/FAMILY.cpp.
function(sceneops_group_by_family target)
  set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
  get_target_property(sources ${target} SOURCES)
  foreach(source IN LISTS sources)
    file(RELATIVE_PATH name "${PROJECT_SOURCE_DIR}" "${source}")
    if(name MATCHES "^(ops|registration)/([a-z0-9_]+).*\\.cpp$")
      set(group ${CMAKE_MATCH_2})
      if(SCENEOPS_ONE_UNIT)
        set(group all)
      endif()
      set_source_files_properties("${source}" PROPERTIES UNITY_GROUP ${group})
    endif()
  endforeach()
endfunction()

function(sceneops_group_all target)
  set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
endfunction()
