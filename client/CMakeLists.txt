file(GLOB sources CONFIGURE_DEPENDS library/*.cc)
add_library(parityd_client STATIC ${sources})
add_library(parityd::client ALIAS parityd_client)
target_include_directories(parityd_client PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>)
target_compile_features(parityd_client PUBLIC cxx_std_20)
target_link_libraries(parityd_client PUBLIC parityd_proto PRIVATE absl::random_random ${CMAKE_DL_LIBS})

# A project that includes ours builds the C library only if it links it.
if(PROJECT_IS_TOP_LEVEL)
  add_subdirectory(c)
else()
  add_subdirectory(c EXCLUDE_FROM_ALL)
endif()
