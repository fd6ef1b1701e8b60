pkg_check_modules(isal REQUIRED IMPORTED_TARGET libisal)
find_library(JERASURE_LIBRARY Jerasure REQUIRED)
find_path(JERASURE_INCLUDE_DIR reed_sol.h PATH_SUFFIXES jerasure REQUIRED)
find_library(ERASURECODE_LIBRARY erasurecode REQUIRED)
find_path(ERASURECODE_INCLUDE_DIR erasurecode.h PATH_SUFFIXES liberasurecode REQUIRED)
find_program(PAR2_PROGRAM par2 REQUIRED)

add_library(parityd_peers STATIC isal.cc jerasure.cc peer.cc)
set_target_properties(parityd_peers PROPERTIES UNITY_BUILD OFF)  # The files use the same names.
target_compile_definitions(parityd_peers PRIVATE ISAL_PACKAGE_VERSION="${isal_VERSION}")
target_include_directories(parityd_peers SYSTEM PRIVATE ${JERASURE_INCLUDE_DIR})
target_link_libraries(parityd_peers PRIVATE PkgConfig::isal ${JERASURE_LIBRARY})

parityd_test(peers_test
  SOURCES liberasurecode_test.cc libraries_test.cc par2_test.cc peer_fixture.cc
  LIBRARIES parityd_peers parityd_client parityd_server parityd_test_support ${ERASURECODE_LIBRARY})
target_include_directories(peers_test SYSTEM PRIVATE ${ERASURECODE_INCLUDE_DIR})
target_compile_definitions(peers_test PRIVATE PAR2_PROGRAM="${PAR2_PROGRAM}")
