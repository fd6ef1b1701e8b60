find_package(OpenCL REQUIRED)
pkg_check_modules(xxhash REQUIRED IMPORTED_TARGET libxxhash)

file(GLOB sources CONFIGURE_DEPENDS *.cc)
add_library(parityd_opencl STATIC ${sources})
target_compile_definitions(parityd_opencl PUBLIC
  CL_HPP_TARGET_OPENCL_VERSION=120 CL_HPP_MINIMUM_OPENCL_VERSION=120 CL_HPP_ENABLE_EXCEPTIONS)
target_link_libraries(parityd_opencl PUBLIC parityd_devices parityd_kernels OpenCL::OpenCL
                                            PkgConfig::xxhash absl::flat_hash_map Threads::Threads
                                            ${CMAKE_DL_LIBS})
