# What `scripts/test --threads` builds and runs. Other builds only list the source, for the lints.
add_executable(test_threads EXCLUDE_FROM_ALL threads_test.c)
target_link_libraries(test_threads PRIVATE test_run)
if(SHARDC_SANITIZE_THREADS)
  foreach(program threads runtime_cache runtime_collectives runtime_offer runtime_pool runtime_team)
    add_test(NAME races_in_${program} COMMAND test_${program})
    set_tests_properties(races_in_${program} PROPERTIES LABELS threads ENVIRONMENT
      "XDG_CACHE_HOME=${PROJECT_BINARY_DIR}/cache;CC=${CMAKE_CURRENT_SOURCE_DIR}/cc;TSAN_OPTIONS=halt_on_error=1")
    list(APPEND programs test_${program})
  endforeach()
  add_custom_target(thread_tests DEPENDS ${programs})
endif()
