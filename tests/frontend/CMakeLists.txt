add_library(frontend_helpers STATIC helpers.c)
target_link_libraries(frontend_helpers PUBLIC shardc_frontend test_harness)

foreach(topic syntax values layers defines inputs shard_lines limits)
  check_test(frontend_${topic} SOURCES test_${topic}.c LIBRARIES frontend_helpers)
endforeach()
