parityd_test(c_api_test SOURCES c_api_test.cc
             LIBRARIES parityd_c_objects parityd_server parityd_test_support)

# Only for clang-tidy: the tests build the example separately.
add_executable(storage_node EXCLUDE_FROM_ALL ${PROJECT_SOURCE_DIR}/client/examples/cpp/storage_node.cc)
target_link_libraries(storage_node PRIVATE parityd_client)

# A user's program has no sanitizer, so it could not link these libraries.
if(NOT CMAKE_CXX_FLAGS_RELEASE MATCHES "-fsanitize")
  foreach(name installed grpcurl)
    add_test(NAME package_${name} COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/${name} ${PROJECT_BINARY_DIR})
    set_tests_properties(package_${name} PROPERTIES LABELS package SKIP_RETURN_CODE 77)
  endforeach()
endif()
