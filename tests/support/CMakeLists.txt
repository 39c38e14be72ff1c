check_test(trap SOURCES trap_test.c)
