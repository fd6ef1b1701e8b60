cmake_minimum_required(VERSION 4.4)
project(storage_node LANGUAGES CXX)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)

find_package(parityd REQUIRED)
# For the example's own checksums.
find_package(PkgConfig REQUIRED)
pkg_check_modules(checksums REQUIRED IMPORTED_TARGET libisal)

add_executable(storage_node storage_node.cc)
target_compile_features(storage_node PRIVATE cxx_std_23)
target_link_libraries(storage_node PRIVATE parityd::client PkgConfig::checksums)
