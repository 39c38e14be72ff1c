check_test(passes SOURCES passes_test.c LIBRARIES test_run)
