file(GLOB sources CONFIGURE_DEPENDS *.cc)
add_library(parityd_verification STATIC ${sources})
target_link_libraries(parityd_verification PUBLIC parityd_devices)
set_source_files_properties(fingerprints.cc PROPERTIES COMPILE_OPTIONS -O3)
