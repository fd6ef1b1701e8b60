foreach(name verification_test device_test opencl_test planner_test)
  parityd_test(${name} SOURCES ${name}.cc LIBRARIES parityd_test_support)
endforeach()
