# A project of its own, for Clang, that builds only what the fuzz targets reach. See ./run.
cmake_minimum_required(VERSION 4.4)
project(parityd_fuzz LANGUAGES CXX)

cmake_path(SET root NORMALIZE ${PROJECT_SOURCE_DIR}/../..)
set(CMAKE_CXX_STANDARD 23)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_UNITY_BUILD ON)
set(CMAKE_UNITY_BUILD_BATCH_SIZE 0)
include_directories(${root} ${root}/client/include ${PROJECT_BINARY_DIR})
add_compile_options(-DNDEBUG -gline-tables-only -fsanitize=fuzzer-no-link,address,undefined
                    -fno-sanitize-recover=all -Wno-cpp)
add_link_options(-fsanitize=fuzzer,address,undefined)

find_package(PkgConfig REQUIRED)
pkg_check_modules(common REQUIRED IMPORTED_TARGET libisal absl_cord absl_statusor absl_str_format absl_time)
pkg_check_modules(rpc REQUIRED IMPORTED_TARGET grpc++ protobuf absl_flat_hash_map)
pkg_check_modules(crypto REQUIRED IMPORTED_TARGET libcrypto)
find_program(PROTOC protoc REQUIRED)

set(messages ${PROJECT_BINARY_DIR}/parityd/v1/parityd.pb)
add_custom_command(
  OUTPUT ${messages}.cc ${messages}.h
  COMMAND ${PROTOC} -I ${root}/proto --cpp_out=${PROJECT_BINARY_DIR} parityd/v1/parityd.proto
  DEPENDS ${root}/proto/parityd/v1/parityd.proto)

# Optimizing the rest would double the build's time.
set_source_files_properties(request_fuzzer.cc ${root}/common/rpc/wire.cc ${root}/engine/operations/request.cc
                            PROPERTIES COMPILE_OPTIONS -O1)

add_library(entry OBJECT entry.cc ${root}/common/crc32c.cc)
target_link_libraries(entry PUBLIC PkgConfig::common)

# The arguments are glob patterns, relative to the root, for the sources that it needs.
function(fuzzer name)
  list(TRANSFORM ARGN PREPEND ${root}/)
  file(GLOB sources CONFIGURE_DEPENDS ${ARGN})
  add_executable(${name} ${name}.cc ${sources})
  target_link_libraries(${name} PRIVATE entry)
endfunction()

fuzzer(request_fuzzer
  common/address_range_set.cc common/host_resources.cc common/shard_overlap.cc
  common/rpc/wire.cc common/rpc/region_socket.cc
  engine/field/field.cc engine/field/matrix.cc engine/codes/*.cc engine/planning/erasure_pattern.cc
  engine/devices/external_memory.cc engine/operations/request.cc
  server/memory/*.cc server/calls/decoding.cc server/calls/shared_shards.cc)
target_sources(request_fuzzer PRIVATE ${messages}.cc)
# Generated code is not under test, and tracing it would take most of the time.
set_source_files_properties(${messages}.cc PROPERTIES
  COMPILE_OPTIONS -fno-sanitize=fuzzer-no-link,undefined)
target_link_libraries(request_fuzzer PRIVATE PkgConfig::rpc)

fuzzer(trailer_fuzzer
  client/cli/output.cc client/cli/io/file.cc client/cli/io/file_pool.cc client/cli/io/permissions.cc
  client/cli/io/sha256.cc client/cli/io/thread_pool.cc client/cli/formats/shard_set/footer.cc
  client/cli/formats/shard_set/shard_file.cc client/cli/formats/shard_set/shard_reader.cc
  client/cli/formats/shard_set/shard_set.cc)
target_link_libraries(trailer_fuzzer PRIVATE PkgConfig::crypto)
