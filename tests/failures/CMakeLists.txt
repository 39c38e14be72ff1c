check_test(failures SOURCES failures_test.c inject.c sweep.c LIBRARIES test_run PkgConfig::PCRE2)
# Each function that inject.c wraps.
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS inject.c)
file(STRINGS inject.c wrapped REGEX "^WRAP\\(")
list(TRANSFORM wrapped REPLACE "^WRAP\\([^,]+, ([^,]+),.*" "LINKER:--wrap=\\1")
target_link_options(test_failures PRIVATE ${wrapped})
check_test(trap SOURCES trap_test.c)
