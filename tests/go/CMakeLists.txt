find_program(GO_EXECUTABLE go)

foreach(name client installed)
  add_test(NAME go_${name} COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/${name} ${CMAKE_RUNTIME_OUTPUT_DIRECTORY})
  # One at a time, so that the second finds the packages compiled.
  set_tests_properties(go_${name} PROPERTIES LABELS go RESOURCE_LOCK go_build_cache)
  if(NOT GO_EXECUTABLE)
    set_tests_properties(go_${name} PROPERTIES DISABLED TRUE)
  endif()
endforeach()
