# The C and C++ client libraries, and what a program needs to build with them.
include(CMakePackageConfigHelpers)

install(TARGETS parityd_c LIBRARY COMPONENT library NAMELINK_COMPONENT development)
use_installed_runtime(parityd_c ${CMAKE_INSTALL_FULL_LIBDIR} library)
set(CMAKE_INSTALL_DEFAULT_COMPONENT_NAME development)

# The C++ library is static, so a program also links the libraries that it uses from common/.
set(proto_targets parityd_proto parityd_common)
get_target_property(generated parityd_proto BINARY_DIR)
set_target_properties(parityd_proto PROPERTIES
  INTERFACE_INCLUDE_DIRECTORIES $<BUILD_INTERFACE:${generated}>
  INTERFACE_SYSTEM_INCLUDE_DIRECTORIES $<BUILD_INTERFACE:${generated}>)
foreach(target parityd_client ${proto_targets})
  string(REPLACE parityd_ "" name ${target})
  set_target_properties(${target} PROPERTIES EXPORT_NAME ${name})
  install(TARGETS ${target} EXPORT parityd INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
endforeach()

install(DIRECTORY ${PROJECT_SOURCE_DIR}/client/include/parityd ${PROJECT_SOURCE_DIR}/proto/parityd
        TYPE INCLUDE)
install(FILES ${generated}/parityd/v1/parityd.pb.h ${generated}/parityd/v1/parityd.grpc.pb.h
        DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/parityd/v1)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/client/examples TYPE DOC USE_SOURCE_PERMISSIONS)

set(cmake_directory ${CMAKE_INSTALL_LIBDIR}/cmake/parityd)
write_basic_package_version_file(parityd-config-version.cmake COMPATIBILITY SameMajorVersion)
install(EXPORT parityd NAMESPACE parityd:: FILE parityd-targets.cmake DESTINATION ${cmake_directory})
install(FILES parityd-config.cmake ${CMAKE_CURRENT_BINARY_DIR}/parityd-config-version.cmake
        DESTINATION ${cmake_directory})

# Relative to the .pc file, because `cmake --install --prefix` chooses the prefix after this runs.
file(RELATIVE_PATH include_from_lib ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(parityd.pc.in parityd.pc @ONLY)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/parityd.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
