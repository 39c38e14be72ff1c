check_test(planner_search SOURCES search_test.c ../models/random_model.c LIBRARIES test_run)
check_test(planner_choices SOURCES choices_test.c planned.c ../forecast/reports.c LIBRARIES test_run)
check_test(planner_limits SOURCES limits_test.c planned.c ../forecast/reports.c ../training/trainers.c LIBRARIES test_run)
check_test(planner_generation SOURCES generation_test.c planned.c ../forecast/reports.c
  ../generate/texts.c LIBRARIES test_run)
