# sceneops_add_simd_sources(SOURCE...) compiles each source into the library once for every vector
# width. ops/common/cpu/simd_level.h picks among the copies at run time.

function(sceneops_add_simd_sources)
  set(levels Baseline)
  if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
    list(APPEND levels Avx2 Avx512)
  endif()
  set(flags_Avx2 -mavx2 -mfma)
  set(flags_Avx512 -mavx512f -mavx512bw -mavx512dq -mavx512vl -mfma -mprefer-vector-width=512)

  foreach(level IN LISTS levels)
    set(target sceneops_simd_${level})
    if(NOT TARGET ${target})
      add_library(${target} OBJECT)
      target_compile_definitions(${target} PRIVATE SCENEOPS_SIMD_LEVEL=k${level})
      target_compile_options(${target} PRIVATE ${flags_${level}} -ffp-contract=fast)
      target_link_libraries(${target} PRIVATE sceneops_warnings)
      target_link_libraries(sceneops PRIVATE ${target})
    endif()
    target_sources(${target} PRIVATE ${ARGN})
  endforeach()
endfunction()
