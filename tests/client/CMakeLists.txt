file(GLOB sources CONFIGURE_DEPENDS *_test.cc)
parityd_test(client_test SOURCES ${sources}
             LIBRARIES parityd_client parityd_server parityd_test_support)
add_dependencies(client_test parityd)
