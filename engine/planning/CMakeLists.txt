file(GLOB sources CONFIGURE_DEPENDS *.cc)
add_library(parityd_planning STATIC ${sources})
target_link_libraries(parityd_planning PUBLIC parityd_codes absl::flat_hash_map absl::random_random)
# The scans of points vectorize only at -O3.
set_source_files_properties(transform.cc PROPERTIES COMPILE_OPTIONS -O3)
