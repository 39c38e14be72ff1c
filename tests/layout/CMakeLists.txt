add_test(NAME check_includes COMMAND ${PROJECT_SOURCE_DIR}/tests/in-scratch ${CMAKE_CURRENT_SOURCE_DIR}/includes)
