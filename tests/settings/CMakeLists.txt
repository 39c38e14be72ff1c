foreach(topic config schedule)
  check_test(settings_${topic} SOURCES ${topic}_test.c helpers.c LIBRARIES io_test_files test_run)
endforeach()
check_test(settings_data SOURCES data_test.c LIBRARIES io_test_files test_run)
