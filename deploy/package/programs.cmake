# parityd and parityctl, with their service, completion and manual.
set(CMAKE_INSTALL_DEFAULT_COMPONENT_NAME programs)

# The man pages are made by running the programs.
find_program(HELP2MAN_PROGRAM help2man)
if(CMAKE_CROSSCOMPILING OR NOT HELP2MAN_PROGRAM)
  message(STATUS "Not making man pages, which need help2man and a native build")
endif()

function(install_program program)
  install(TARGETS ${program})
  use_installed_runtime(${program} ${CMAKE_INSTALL_FULL_BINDIR} programs)
  if(CMAKE_CROSSCOMPILING OR NOT HELP2MAN_PROGRAM)
    return()
  endif()
  set(folder ${CMAKE_CURRENT_BINARY_DIR}/man/${program})
  add_custom_command(OUTPUT ${folder}/${program}.1
    COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/make-man-pages $<TARGET_FILE:${program}> ${folder}
    DEPENDS ${program} make-man-pages VERBATIM)
  add_custom_target(${program}_man ALL DEPENDS ${folder}/${program}.1)
  install(DIRECTORY ${folder}/ DESTINATION ${CMAKE_INSTALL_MANDIR}/man1)
endfunction()

if(PARITYD_BUILD_CLI)
  install_program(parityctl)
  install(FILES bash-completion RENAME parityctl
          DESTINATION ${CMAKE_INSTALL_DATADIR}/bash-completion/completions)
endif()

if(PARITYD_BUILD_DAEMON)
  install_program(parityd)
  install(FILES parityd.service DESTINATION lib/systemd/system)
  install(FILES sysusers.conf RENAME parityd.conf DESTINATION lib/sysusers.d)
  install(DIRECTORY ${PROJECT_SOURCE_DIR}/docs/ TYPE DOC)
  install(FILES ../monitoring/alerts.yaml ../monitoring/dashboard.json
          DESTINATION ${CMAKE_INSTALL_DATADIR}/parityd/monitoring)
  # Only where systemd finds the unit, and never over an operator's settings.
  install(CODE "set(settings [[${CMAKE_CURRENT_SOURCE_DIR}/parityd.toml]])")
  install(CODE [[
    if(CMAKE_INSTALL_PREFIX MATCHES "^/usr(/local)?$"
       AND NOT EXISTS "$ENV{DESTDIR}/etc/parityd/parityd.toml")
      file(INSTALL ${settings} DESTINATION /etc/parityd)
    endif()]])
endif()
