file(GLOB sources CONFIGURE_DEPENDS *_test.cc)
parityd_test(scheduler_test SOURCES ${sources} LIBRARIES parityd_scheduling parityd_test_support)
