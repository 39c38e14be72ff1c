add_test(NAME install
  COMMAND ${PROJECT_SOURCE_DIR}/tests/in-scratch ${CMAKE_CURRENT_SOURCE_DIR}/install ${PROJECT_BINARY_DIR})
set_tests_properties(install PROPERTIES ENVIRONMENT
  "XDG_CACHE_HOME=${PROJECT_BINARY_DIR}/cache;CFLAGS=$<$<BOOL:${SHARDC_SANITIZE}>:-fsanitize=address,undefined>")
