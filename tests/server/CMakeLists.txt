file(GLOB sources CONFIGURE_DEPENDS *_test.cc)
parityd_test(server_test SOURCES ${sources}
             LIBRARIES parityd_client parityd_server parityd_test_support)
