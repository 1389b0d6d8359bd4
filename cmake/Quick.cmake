# A build for a machine that has no GPU and only runs the tests, as CI does. It compiles every
# source, but optimises only the CPU kernels.

option(SCENEOPS_QUICK "Optimise only the CPU kernels: a shorter build, for tests alone" OFF)

# Has the library compile the remaining arguments as one generated file, `unit`, with these options.
function(sceneops_compile_together unit options)
  set(unit "${PROJECT_BINARY_DIR}/units/${unit}")
  list(TRANSFORM ARGN REPLACE "(.+)" "#include \"\\1\"  // NOLINT(bugprone-suspicious-include)\n"
    OUTPUT_VARIABLE lines)
  list(JOIN lines "" text)
  file(GENERATE OUTPUT "${unit}" CONTENT "${text}")
  set_source_files_properties(${ARGN} PROPERTIES HEADER_FILE_ONLY ON)
  set_source_files_properties("${unit}" PROPERTIES COMPILE_OPTIONS "${options}")
  target_sources(sceneops PRIVATE "${unit}")
endfunction()

function(sceneops_make_quick)
  get_target_property(sources sceneops SOURCES)
  set(host_sources "")
  set(places "")
  foreach(source IN LISTS sources)
    file(RELATIVE_PATH name "${PROJECT_SOURCE_DIR}" "${source}")
    if(name MATCHES "^ops/common/.*/(.+)\\.cu$")
      # These have no namespace of their own, and the launch tests replace one of them.
      set(place_${CMAKE_MATCH_1} "${source}")
      list(APPEND places ${CMAKE_MATCH_1})
    elseif(name MATCHES "^ops/([^/]+)/.*\\.cu$")
      # Half of nvcc's time for a file goes to headers. A family's files use the same names, such as
      # kThreads, but each family has its namespace. So unit N holds the Nth file of every family.
      list(APPEND family_${CMAKE_MATCH_1} "${source}")
      list(LENGTH family_${CMAKE_MATCH_1} place)
      list(APPEND place_${place} "${source}")
      list(APPEND places ${place})
    elseif(NOT name MATCHES "/cpu/")
      list(APPEND host_sources "${source}")
    endif()
  endforeach()

  sceneops_compile_together(host.cxx -O0 ${host_sources})
  # Some files must not fuse multiplies and adds, and none needs to.
  set(cuda_options --fmad=false)
  if(SCENEOPS_CUDA_VERSION VERSION_GREATER_EQUAL 13.0)
    list(APPEND cuda_options --Ofast-compile=max)
  endif()
  list(REMOVE_DUPLICATES places)
  foreach(place IN LISTS places)
    sceneops_compile_together(kernels_${place}.cu "${cuda_options}" ${place_${place}})
  endforeach()

  foreach(target sceneops_serving sceneops_runner sceneops-run)
    target_compile_options(${target} PRIVATE -O0)
  endforeach()
  # Unoptimised code calls thousands of std's functions, and looking each up would slow every start.
  foreach(target sceneops sceneops_serving)
    target_link_options(${target} PRIVATE LINKER:-Bsymbolic-functions)
  endforeach()
  # It reads every byte of a model.
  set_source_files_properties(serving/archive.cpp TARGET_DIRECTORY sceneops_serving
    PROPERTIES COMPILE_OPTIONS -O2)
endfunction()
