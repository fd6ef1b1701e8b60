file(GLOB sources CONFIGURE_DEPENDS *.cc)
add_library(parityd_devices STATIC ${sources})
target_link_libraries(parityd_devices PUBLIC parityd_planning)
