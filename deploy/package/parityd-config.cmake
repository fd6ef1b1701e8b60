# find_package(parityd) gives the target parityd::client.
include(CMakeFindDependencyMacro)

# Current Protobuf has a CMake package; Debian 12's has only CMake's own module.
find_package(Protobuf CONFIG QUIET)
if(NOT Protobuf_FOUND)
  find_dependency(Protobuf MODULE)
endif()
find_dependency(gRPC CONFIG)
find_dependency(absl)
find_dependency(PkgConfig)
pkg_check_modules(isal QUIET IMPORTED_TARGET libisal)
if(NOT isal_FOUND)
  set(parityd_FOUND FALSE)
  set(parityd_NOT_FOUND_MESSAGE "parityd needs ISA-L (libisal), which pkg-config did not find")
  return()
endif()

include(${CMAKE_CURRENT_LIST_DIR}/parityd-targets.cmake)
