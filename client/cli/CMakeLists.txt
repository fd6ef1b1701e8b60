find_package(CLI11 REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(OpenSSL 3 REQUIRED COMPONENTS Crypto)

# The code that makes no call to a daemon.
add_library(parityctl_offline STATIC
  output.cc
  io/directory_lock.cc
  io/file.cc
  io/file_pool.cc
  io/input_file.cc
  io/interrupts.cc
  io/permissions.cc
  io/progress.cc
  io/sha256.cc
  io/staged_directory.cc
  io/staged_file.cc
  io/thread_pool.cc
  formats/shard_set/content_hash.cc
  formats/shard_set/footer.cc
  formats/shard_set/shard_file.cc
  formats/shard_set/shard_reader.cc
  formats/shard_set/shard_set.cc
  formats/shard_set/shard_writer.cc)
target_include_directories(parityctl_offline PUBLIC ../include)
target_link_libraries(parityctl_offline
  PUBLIC parityd_common absl::statusor absl::strings absl::str_format nlohmann_json::nlohmann_json
         Threads::Threads
  PRIVATE OpenSSL::Crypto)

file(GLOB commands CONFIGURE_DEPENDS commands/*.cc commands/*/*.cc)
add_executable(parityctl
  ${commands}
  command.cc
  context.cc
  main.cc
  io/coder.cc
  io/pipeline.cc
  formats/shard_set/code_candidates.cc
  formats/shard_set/file_code.cc
  formats/shard_set/restore.cc
  formats/shard_set/restore_pass.cc
  formats/shard_set/shard_rebuilder.cc
  formats/shard_set/source_search.cc
  formats/shard_set/window_solver.cc)
target_link_libraries(parityctl PRIVATE parityctl_offline parityd_client parityd_doctor
                                        parityd_allocator CLI11::CLI11)
