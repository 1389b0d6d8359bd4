# Imported targets for a torch folder. The build and the installed package both use this file.

# A library that only registers things uses no symbol of its user's, so --as-needed would drop it.
function(sceneops_keep_linked result library)
  set(${result} "-Wl,--push-state,--no-as-needed \"${library}\" -Wl,--pop-state" PARENT_SCOPE)
endfunction()

# Defines sceneops_torch: the headers, libtorch_cpu and libc10.
function(sceneops_import_torch root cxx11_abi)
  add_library(sceneops_torch INTERFACE IMPORTED)
  target_include_directories(sceneops_torch INTERFACE
    "${root}/include" "${root}/include/torch/csrc/api/include")
  target_compile_features(sceneops_torch INTERFACE cxx_std_20)
  target_compile_definitions(sceneops_torch INTERFACE _GLIBCXX_USE_CXX11_ABI=${cxx11_abi})
  target_link_libraries(sceneops_torch INTERFACE
    "${root}/lib/libtorch_cpu.so" "${root}/lib/libc10.so")
endfunction()
