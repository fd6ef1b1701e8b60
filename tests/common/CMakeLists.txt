parityd_test(common_test SOURCES host_resources_test.cc wire_test.cc LIBRARIES parityd_proto)
