# `cpack` in the build directory creates a .deb for each component.
set(CPACK_GENERATOR DEB)
set(CPACK_DEB_COMPONENT_INSTALL ON)
set(CPACK_STRIP_FILES ON)
set(CPACK_PACKAGE_CONTACT parityd CACHE STRING "The packages' Maintainer field")
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY ${PROJECT_DESCRIPTION})
set(CPACK_INSTALL_DEFAULT_DIRECTORY_PERMISSIONS
    OWNER_READ OWNER_WRITE OWNER_EXECUTE GROUP_READ GROUP_EXECUTE WORLD_READ WORLD_EXECUTE)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_CONTROL_STRICT_PERMISSION ON)
set(CPACK_DEBIAN_ENABLE_COMPONENT_DEPENDS ON)

set(CPACK_DEBIAN_PROGRAMS_PACKAGE_NAME parityd)
set(CPACK_DEBIAN_PROGRAMS_PACKAGE_SECTION admin)
set(CPACK_DEBIAN_PROGRAMS_DESCRIPTION "The daemon, its systemd service and parityctl.")
set(CPACK_DEBIAN_PROGRAMS_PACKAGE_SUGGESTS opencl-icd)
set(CPACK_COMPONENT_PROGRAMS_DEPENDS library)
if(PARITYD_BUILD_DAEMON)
  # The standalone package comes first, so that a container does not get all of systemd.
  set(CPACK_DEBIAN_PROGRAMS_PACKAGE_DEPENDS "systemd-standalone-sysusers | systemd-sysusers")
  foreach(file conffiles postinst prerm postrm)
    list(APPEND CPACK_DEBIAN_PROGRAMS_PACKAGE_CONTROL_EXTRA ${CMAKE_CURRENT_LIST_DIR}/${file})
  endforeach()
endif()

set(CPACK_DEBIAN_LIBRARY_PACKAGE_NAME libparityd0)
set(CPACK_DEBIAN_LIBRARY_PACKAGE_SECTION libs)
set(CPACK_DEBIAN_LIBRARY_DESCRIPTION "The C client library, and the C++ runtime that it needs.")
set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS ON)
set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS_POLICY ">=")

set(CPACK_DEBIAN_DEVELOPMENT_PACKAGE_NAME libparityd-dev)
set(CPACK_DEBIAN_DEVELOPMENT_PACKAGE_SECTION libdevel)
set(CPACK_DEBIAN_DEVELOPMENT_DESCRIPTION
    "Headers, the C++ client library, the .proto files and examples.")
set(CPACK_COMPONENT_DEVELOPMENT_DEPENDS library)
# gRPC's CMake package fails without its compiler plugins.
set(CPACK_DEBIAN_DEVELOPMENT_PACKAGE_DEPENDS
    "libabsl-dev, libgrpc++-dev, libisal-dev, libprotobuf-dev, pkg-config, protobuf-compiler-grpc")

include(CPack)
