set(PARITYD_TEST_PYTHON ${PROJECT_SOURCE_DIR}/build/venv/bin/python
  CACHE FILEPATH "The Python that runs the end-to-end tests")

# Each file is one test, so that CTest can run them in parallel.
file(GLOB files CONFIGURE_DEPENDS test_*.py)
foreach(file IN LISTS files)
  cmake_path(GET file STEM stem)
  string(REGEX REPLACE "^test_" "e2e_" name ${stem})
  add_test(NAME ${name} COMMAND ${PARITYD_TEST_PYTHON} -B -m pytest -q -p no:cacheprovider ${file})
  set_tests_properties(${name} PROPERTIES
    ENVIRONMENT PARITYD_BIN=${CMAKE_RUNTIME_OUTPUT_DIRECTORY} LABELS e2e)
endforeach()

# Start the longest tests first, even before CTest has timing data.
set_tests_properties(e2e_cli_files e2e_api_coding PROPERTIES COST 60)
