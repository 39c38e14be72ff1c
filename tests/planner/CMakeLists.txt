check_test(planner_search SOURCES search_test.c LIBRARIES test_run)
check_test(planner_choices SOURCES choices_test.c LIBRARIES test_run)
check_test(planner_limits SOURCES limits_test.c LIBRARIES test_run)
check_test(planner_generation SOURCES generation_test.c
  LIBRARIES test_run)
