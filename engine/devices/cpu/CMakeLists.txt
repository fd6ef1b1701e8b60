file(GLOB sources CONFIGURE_DEPENDS *.cc)
add_library(parityd_cpu STATIC ${sources})
target_link_libraries(parityd_cpu PUBLIC parityd_devices)
