# Current Protobuf has a CMake package; Debian 12's has only CMake's own module.
find_package(Protobuf CONFIG QUIET)
if(NOT Protobuf_FOUND)
  find_package(Protobuf MODULE REQUIRED)
endif()
find_package(gRPC CONFIG REQUIRED)

# Generates the code for parityd/v1/NAME.proto, and sets NAME_sources.
function(generate_service name)
  set(stem ${CMAKE_CURRENT_BINARY_DIR}/parityd/v1/${name})
  add_custom_command(
    OUTPUT ${stem}.pb.cc ${stem}.pb.h ${stem}.grpc.pb.cc ${stem}.grpc.pb.h
    COMMAND protobuf::protoc -I ${PROJECT_SOURCE_DIR}/proto
            --cpp_out=${CMAKE_CURRENT_BINARY_DIR} --grpc_out=${CMAKE_CURRENT_BINARY_DIR}
            --plugin=protoc-gen-grpc=$<TARGET_FILE:gRPC::grpc_cpp_plugin>
            parityd/v1/${name}.proto
    DEPENDS ${PROJECT_SOURCE_DIR}/proto/parityd/v1/${name}.proto)
  set(${name}_sources ${stem}.pb.cc ${stem}.grpc.pb.cc PARENT_SCOPE)
endfunction()

generate_service(parityd)
add_library(parityd_proto STATIC ${parityd_sources} address.cc region_socket.cc wire.cc)
target_include_directories(parityd_proto SYSTEM PUBLIC ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(parityd_proto PUBLIC parityd_common gRPC::grpc++ protobuf::libprotobuf absl::base
                                           absl::statusor absl::strings absl::str_format absl::synchronization
                                           absl::time)

# Only the two programs need this, not the client library.
generate_service(doctor)
add_library(parityd_doctor STATIC EXCLUDE_FROM_ALL ${doctor_sources} doctor_report.cc)
target_link_libraries(parityd_doctor PUBLIC parityd_proto)
