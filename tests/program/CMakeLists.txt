check_test(program_format SOURCES format_test.c pinned.c LIBRARIES shardc_program)
check_test(program_damage SOURCES damage_test.c LIBRARIES shardc_program)

# stored_programs(DEVICE): the fixtures give the results that are recorded beside them.
function(stored_programs device)
  add_test(NAME stored_programs_${device}
    COMMAND ${PROJECT_SOURCE_DIR}/tests/fixtures/programs/check $<TARGET_FILE:shardc> ${device})
  set_tests_properties(stored_programs_${device} PROPERTIES
    ENVIRONMENT "XDG_CACHE_HOME=${PROJECT_BINARY_DIR}/cache;SHARDC_BUILD=${PROJECT_BINARY_DIR}")
endfunction()

stored_programs(cpu)
if(SHARDC_WITH_CUDA)
  stored_programs(cuda)
  starts_early(stored_programs_cuda)
endif()

add_test(NAME runtime_kernels COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/runtime-kernels)
