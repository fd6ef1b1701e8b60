set(files tasks.h common.cl expand.cl portable_multiply.cl rows.cl tensor_instructions.cl
          tensor_multiply.cl transform.cl)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${files})
foreach(name IN LISTS files)
  file(READ ${name} text)
  string(APPEND embedded "  if (file_name == \"${name}\") return R\"opencl(${text})opencl\";\n")
endforeach()
configure_file(sources.cc.in sources.cc @ONLY)
add_library(parityd_kernels STATIC ${CMAKE_CURRENT_BINARY_DIR}/sources.cc)
