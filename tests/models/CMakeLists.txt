foreach(name cases faults functions gradients dropout log_softmax op_table)
  device_test(${name} ${name}_test.c)
endforeach()
device_test(property property_test.c)
foreach(name cpu scale sharding)
  check_test(${name} SOURCES ${name}_test.c LIBRARIES test_run)
endforeach()
if(SHARDC_WITH_CUDA)
  real_nvrtc(scale)
  target_link_libraries(test_scale PRIVATE cuda_test_steps)
  target_compile_definitions(test_scale PRIVATE SHARDC_WITH_CUDA)
endif()

# The generated C kernels, too, under the sanitizers that the test program has.
if(SHARDC_SANITIZE)
  add_test(NAME op_table_sanitized_kernels
    COMMAND ${CMAKE_COMMAND} -E env XDG_CACHE_HOME=${PROJECT_BINARY_DIR}/cache
            "CC=${CMAKE_C_COMPILER} -fsanitize=address,undefined -fno-sanitize-recover=all"
            $<TARGET_FILE:test_op_table>)
endif()
