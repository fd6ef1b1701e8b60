# Separate from the shared library, so that a test can link these objects with the daemon.
add_library(parityd_c_objects OBJECT api.cc arguments.cc)
target_link_libraries(parityd_c_objects PUBLIC parityd_client)

add_library(parityd_c SHARED)
add_library(parityd::c ALIAS parityd_c)
target_include_directories(parityd_c INTERFACE ../include)
target_link_libraries(parityd_c PRIVATE parityd_c_objects)
set(exports ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
set_target_properties(parityd_c PROPERTIES
  OUTPUT_NAME parityd VERSION ${PROJECT_VERSION} SOVERSION 0 LINK_DEPENDS ${exports})
# gRPC's threads outlive every client, so dlclose must not unload it.
target_link_options(parityd_c PRIVATE LINKER:--version-script=${exports} LINKER:-z,nodelete)
