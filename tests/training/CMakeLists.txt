foreach(topic steps checkpoint failed_save batches)
  device_test(training_${topic} ${topic}_test.c)
endforeach()
device_test(training_chunks chunks_test.c)
device_test(training_overlap overlap_test.c)
device_test(training_property property_test.c)
target_link_options(test_training_failed_save PRIVATE
  LINKER:--wrap=write,--wrap=fsync,--wrap=rename,--wrap=unlink)
check_test(training_inputs SOURCES inputs_test.c LIBRARIES test_run)
