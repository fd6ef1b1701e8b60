file(GLOB sources CONFIGURE_DEPENDS *.cc)
add_library(parityd_operations STATIC ${sources})
target_link_libraries(parityd_operations PUBLIC parityd_devices)
