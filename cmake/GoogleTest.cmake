# Provides GTest::gtest_main from the system or, failing that, from a download. Without either the
# target stays undefined, so that the library still builds offline.

find_package(GTest QUIET)
if(NOT TARGET GTest::gtest_main AND SCENEOPS_DOWNLOAD)
  set(archive "${PROJECT_BINARY_DIR}/googletest-1.14.0.tar.gz")
  set(digest 8ad598c73ad796e0d8280b082cebd82a630d73e73cd3c70057938a6501bba5d7)
  if(NOT EXISTS "${archive}")
    file(DOWNLOAD https://github.com/google/googletest/archive/refs/tags/v1.14.0.tar.gz "${archive}"
         TIMEOUT 60 STATUS ignored)
  endif()
  file(SHA256 "${archive}" found_digest)
  if(found_digest STREQUAL digest)
    include(FetchContent)
    set(INSTALL_GTEST OFF)
    FetchContent_Declare(googletest URL "${archive}")
    FetchContent_MakeAvailable(googletest)
  else()
    file(REMOVE "${archive}")
  endif()
endif()
