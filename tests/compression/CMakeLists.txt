add_library(test_compression STATIC configs.c)
target_link_libraries(test_compression PUBLIC test_run)

foreach(topic vectors degrees training packed)
  device_test(compression_${topic} ${topic}_test.c)
  target_link_libraries(test_compression_${topic} PRIVATE test_compression)
endforeach()
check_test(compression_export SOURCES export_test.c LIBRARIES test_compression)
check_test(compression_config SOURCES config_test.c LIBRARIES test_compression)

# The C kernels read whole vectors, up to the slack after a weight.
if(SHARDC_SANITIZE)
  set_property(TEST compression_packed APPEND PROPERTY ENVIRONMENT
    "CC=${CMAKE_C_COMPILER} -fsanitize=address,undefined -fno-sanitize-recover=all")
endif()
