find_package(OpenCL REQUIRED)

add_library(faulty_opencl SHARED faulty_opencl.cc fake_import.cc)
target_compile_definitions(faulty_opencl PRIVATE CL_TARGET_OPENCL_VERSION=120)
target_link_libraries(faulty_opencl PRIVATE OpenCL::OpenCL ${CMAKE_DL_LIBS})
set_target_properties(faulty_opencl PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${CMAKE_RUNTIME_OUTPUT_DIRECTORY})

# faulty_opencl is linked first, so that its functions override the loader's.
parityd_test(driver_faults_test SOURCES driver_faults_test.cc
             LIBRARIES faulty_opencl parityd_test_support)
parityd_test(faults_test SOURCES faults_test.cc
             LIBRARIES faulty_opencl parityd_client parityd_server parityd_test_support)

# In its own directory, so that no program finds it by accident.
add_library(fake_cuda SHARED fake_cuda.cc)
set_target_properties(fake_cuda PROPERTIES OUTPUT_NAME cuda SOVERSION 1
                      LIBRARY_OUTPUT_DIRECTORY ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/fake_cuda)
parityd_test(device_buffer_test SOURCES device_buffer_test.cc device_buffer_faults_test.cc
             LIBRARIES faulty_opencl parityd_c_objects parityd_server parityd_test_support)
add_dependencies(device_buffer_test fake_cuda parityctl)

# For tests/sanitize.
add_executable(oclgrind_run oclgrind_run.cc)
target_link_libraries(oclgrind_run PRIVATE parityd_opencl parityd_verification)
