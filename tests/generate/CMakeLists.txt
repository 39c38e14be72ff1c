device_test(generate generate_test.c)
device_test(generate_cache cache_test.c)
check_test(generate_checks SOURCES checks_test.c LIBRARIES test_run)
if(SHARDC_WITH_CUDA)
  check_test(generate_matvec SOURCES matvec_test.c LIBRARIES test_run
    LAUNCHER ${PROJECT_SOURCE_DIR}/scripts/gpusim)
endif()
check_test(sampling SOURCES sampling_test.c reference.c LIBRARIES shardc_runtime)
