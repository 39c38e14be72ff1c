add_library(io_test_files STATIC files.c)
target_link_libraries(io_test_files PUBLIC shardc_io test_harness)

foreach(topic checkpoint conversion element_types npy safetensors slices weights)
  check_test(io_${topic} SOURCES ${topic}_test.c LIBRARIES io_test_files)
endforeach()
