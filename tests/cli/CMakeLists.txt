if(PARITYD_BUILD_CLI)
  parityd_test(cli_test SOURCES format_test.cc io_test.cc LIBRARIES parityctl_offline)

  # The end-to-end tests load it from the directory of parityctl.
  add_library(write_faults MODULE write_faults.cc)
  target_link_libraries(write_faults PRIVATE ${CMAKE_DL_LIBS})
  set_target_properties(write_faults PROPERTIES
    LIBRARY_OUTPUT_DIRECTORY ${CMAKE_RUNTIME_OUTPUT_DIRECTORY})
endif()

parityd_test(doctor_test SOURCES doctor_test.cc LIBRARIES parityd_server parityd_doctor parityd_client)
