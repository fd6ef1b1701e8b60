find_package(gRPC CONFIG REQUIRED)
find_package(CLI11 REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(OpenSSL REQUIRED)
find_package(spdlog REQUIRED)
find_package(tomlplusplus REQUIRED)
pkg_check_modules(monitoring REQUIRED IMPORTED_TARGET libmicrohttpd prometheus-cpp-core)

file(GLOB program CONFIGURE_DEPENDS main.cc config/*.cc)
file(GLOB sources CONFIGURE_DEPENDS *.cc */*.cc)
file(GLOB scheduling CONFIGURE_DEPENDS scheduling/*.cc devices/device_supervisor.cc devices/replaceable_device.cc devices/watchdog.cc)
list(REMOVE_ITEM sources ${program} ${scheduling})

# Free of gRPC, so that ThreadSanitizer can see all of it.
add_library(parityd_scheduling STATIC ${scheduling})
target_link_libraries(parityd_scheduling PUBLIC parityd_operations parityd_verification absl::flat_hash_map absl::time spdlog::spdlog)

add_library(parityd_server STATIC ${sources})
target_link_libraries(parityd_server PUBLIC parityd_scheduling parityd_cpu parityd_opencl parityd_proto
                                            gRPC::grpc++_reflection absl::hash spdlog::spdlog
                                     PRIVATE parityd_doctor OpenSSL::SSL PkgConfig::monitoring)

add_executable(parityd ${program})
target_link_libraries(parityd PRIVATE parityd_server parityd_allocator CLI11::CLI11
                                      nlohmann_json::nlohmann_json tomlplusplus::tomlplusplus)
if(gRPC_VERSION VERSION_GREATER_EQUAL 1.65)
  target_compile_definitions(parityd PRIVATE PARITYD_GRPC_LOGS_THROUGH_ABSEIL)
  target_link_libraries(parityd PRIVATE absl::log_globals absl::log_initialize absl::log_sink_registry)
endif()
