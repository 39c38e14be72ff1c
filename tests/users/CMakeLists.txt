check_test(users SOURCES users_test.c LIBRARIES test_run)
add_test(NAME turkish_locale COMMAND localedef -i tr_TR -f ISO-8859-9 ${CMAKE_CURRENT_BINARY_DIR}/tr_TR)
set_tests_properties(turkish_locale PROPERTIES FIXTURES_SETUP turkish_locale)
set_tests_properties(users PROPERTIES FIXTURES_REQUIRED turkish_locale)
