find_package(hwy REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *.cc simd/*.cc)
add_library(parityd_field STATIC ${sources})
# Highway includes this file again for each instruction set, so it must be compiled alone.
set_source_files_properties(simd/kernels.cc PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
target_link_libraries(parityd_field PUBLIC parityd_common PRIVATE hwy::hwy)
