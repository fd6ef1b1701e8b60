file(GLOB sources CONFIGURE_DEPENDS *.cc)
add_library(parityd_codes STATIC ${sources})
target_link_libraries(parityd_codes PUBLIC parityd_field)
set_source_files_properties(products.cc PROPERTIES COMPILE_OPTIONS -O3)
