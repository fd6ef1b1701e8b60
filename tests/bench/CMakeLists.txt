find_package(CLI11 REQUIRED)
find_package(nlohmann_json REQUIRED)

add_library(parityd_codec_benchmark STATIC codec_benchmark.cc)
target_link_libraries(parityd_codec_benchmark PUBLIC absl::str_format Threads::Threads CLI11::CLI11)

add_executable(cpu_bench cpu_bench.cc)
target_link_libraries(cpu_bench PRIVATE parityd_codec_benchmark parityd_test_support)

# Debian's ISA-L lacks GFNI, so prefer the one from `deploy/install-tools isa-l`.
block()
  list(PREPEND CMAKE_PREFIX_PATH ${PROJECT_SOURCE_DIR}/build/tools)
  pkg_check_modules(bench_isal REQUIRED IMPORTED_TARGET libisal)
endblock()
add_executable(isal_bench isal_bench.cc ../peers/isal.cc ../peers/peer.cc)
target_compile_definitions(isal_bench PRIVATE ISAL_PACKAGE_VERSION="${bench_isal_VERSION}")
target_link_libraries(isal_bench PRIVATE parityd_codec_benchmark PkgConfig::bench_isal)

foreach(program bus_bench cpu_cost_bench kernel_bench)
  add_executable(${program} ${program}.cc)
  target_link_libraries(${program} PRIVATE parityd_test_support nlohmann_json::nlohmann_json)
endforeach()

add_library(parityd_load STATIC checked_calls.cc processes.cc)
target_link_libraries(parityd_load PUBLIC parityd_client parityd_test_support parityd_allocator CLI11::CLI11)

add_executable(overload overload.cc overload_throughput.cc overload_latency.cc)
add_executable(soak soak.cc soak_client.cc)
foreach(program overload soak)
  target_link_libraries(${program} PRIVATE parityd_load)
  add_dependencies(${program} parityd)
endforeach()

# Short runs. Sanitizers inflate resident memory beyond the daemon's limit.
if(NOT CMAKE_CXX_FLAGS_RELEASE MATCHES "-fsanitize")
  find_package(gRPC CONFIG REQUIRED)
  set(overload_memory 256MiB)
  if(gRPC_VERSION VERSION_GREATER_EQUAL 1.52)
    set(overload_memory 1GiB)  # Each connection uses more memory.
  endif()
  add_test(NAME overload_throughput COMMAND overload --seconds=1 --clients=300 --processes=2
           -- --devices=cpu --memory=${overload_memory})
  add_test(NAME overload_latency COMMAND overload --latency --seconds=0.1 --shrink=128
           -- --devices=cpu --memory=256MiB)
  add_test(NAME soak COMMAND soak --seconds=10 --rate=300 --slack=96 -- --devices=cpu --memory=512MiB)
endif()
