# Debian 12's libstdc++ is too old, so the compiler's is installed in a private directory.
execute_process(COMMAND ${CMAKE_CXX_COMPILER} -print-file-name=libstdc++.so
                OUTPUT_VARIABLE original OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
set(runtime ${CMAKE_CURRENT_BINARY_DIR}/libstdc++.so.6)
execute_process(COMMAND ${CMAKE_STRIP} -o ${runtime} ${original} COMMAND_ERROR_IS_FATAL ANY)
install(FILES ${runtime} libstdc++.copyright DESTINATION ${CMAKE_INSTALL_LIBDIR}/parityd
        COMPONENT library)

# Sets the RPATH of a target installed in `directory` to that private directory alone.
function(use_installed_runtime target directory component)
  # CMake's own RPATH editing pads with empty entries, which mean the working directory.
  set_target_properties(${target} PROPERTIES
    BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH_USE_LINK_PATH ON)
  file(RELATIVE_PATH runtime_path ${directory} ${CMAKE_INSTALL_FULL_LIBDIR}/parityd)
  file(RELATIVE_PATH target_path ${CMAKE_INSTALL_PREFIX} ${directory})
  install(CODE "execute_process(COMMAND patchelf --set-rpath [[$ORIGIN/${runtime_path}]]
    \"\$ENV{DESTDIR}\${CMAKE_INSTALL_PREFIX}/${target_path}/$<TARGET_FILE_NAME:${target}>\"
    COMMAND_ERROR_IS_FATAL ANY)" COMPONENT ${component})
endfunction()
