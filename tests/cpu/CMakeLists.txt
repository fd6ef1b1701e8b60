parityd_test(cpu_test
  SOURCES cpu_device_test.cc host_check_test.cc row_arithmetic_test.cc strided_test.cc
  LIBRARIES parityd_cpu)
