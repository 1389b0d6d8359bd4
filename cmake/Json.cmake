# Defines sceneops_json, the header-only library nlohmann-json. A system copy is preferred, then the
# PyPI package in the environment of Python_EXECUTABLE, then a download of that package.

set(json_download "${PROJECT_BINARY_DIR}/_deps/nlohmann-json")
execute_process(
  COMMAND "${Python_EXECUTABLE}" -c [[
import importlib.util
if spec := importlib.util.find_spec("nlohmann_json"):
    print(*spec.submodule_search_locations, sep=";")]]
  OUTPUT_VARIABLE json_package
  OUTPUT_STRIP_TRAILING_WHITESPACE)
find_path(SCENEOPS_JSON_INCLUDE nlohmann/json.hpp
  PATHS ${json_package} "${json_download}/nlohmann_json" PATH_SUFFIXES include NO_CACHE)

if(NOT SCENEOPS_JSON_INCLUDE AND SCENEOPS_DOWNLOAD)
  # Through pip, so that the user's index and proxy settings apply.
  execute_process(
    COMMAND "${Python_EXECUTABLE}" -m pip download --no-deps --only-binary :all: --retries 1
            --dest "${json_download}" nlohmann-json==3.12.0
    OUTPUT_QUIET ERROR_QUIET)
  set(wheel "${json_download}/nlohmann_json-3.12.0-py3-none-any.whl")
  if(EXISTS "${wheel}")
    file(SHA256 "${wheel}" digest)
    if(digest STREQUAL "5f6132720fb25d0d70bf0742f8397b49a540dcc193e7312a914f6aa49f054810")
      file(ARCHIVE_EXTRACT INPUT "${wheel}" DESTINATION "${json_download}")
      set(SCENEOPS_JSON_INCLUDE "${json_download}/nlohmann_json/include")
    endif()
    file(REMOVE "${wheel}")
  endif()
endif()

if(NOT SCENEOPS_JSON_INCLUDE)
  # The leading space keeps CMake from wrapping the line.
  message(FATAL_ERROR " sceneops needs nlohmann-json: ${Python_EXECUTABLE} -m pip install nlohmann-json")
endif()
add_library(sceneops_json INTERFACE IMPORTED)
target_include_directories(sceneops_json INTERFACE "${SCENEOPS_JSON_INCLUDE}")
