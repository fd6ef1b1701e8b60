find_package(GTest REQUIRED)

# Adds a GoogleTest program as one CTest test.
function(parityd_test name)
  cmake_parse_arguments(PARSE_ARGV 1 test "" "" "SOURCES;LIBRARIES")
  add_executable(${name} ${test_SOURCES})
  target_link_libraries(${name} PRIVATE ${test_LIBRARIES} GTest::gmock GTest::gtest_main)
  if("${test_LIBRARIES}" MATCHES "parityd_(client|server)")
    target_compile_options(${name} PRIVATE -O0)  # Optimizing takes longer than running.
  endif()
  add_test(NAME ${name} COMMAND ${name} WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
endfunction()

add_subdirectory(cli)
add_subdirectory(cpu)

find_package(OpenSSL REQUIRED)
add_library(parityd_test_support STATIC support/stripes.cc)
target_link_libraries(parityd_test_support PUBLIC parityd_cpu parityd_opencl parityd_verification OpenSSL::Crypto)

foreach(directory common engine scheduling server client faults e2e peers bench package go)
  add_subdirectory(${directory})
endforeach()
