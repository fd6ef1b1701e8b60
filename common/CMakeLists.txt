pkg_check_modules(isal REQUIRED IMPORTED_TARGET libisal)

file(GLOB sources CONFIGURE_DEPENDS *.cc)
add_library(parityd_common STATIC ${sources})
target_link_libraries(parityd_common
  PUBLIC absl::cord absl::statusor absl::strings absl::str_format absl::time
  PRIVATE PkgConfig::isal)

add_subdirectory(rpc)
