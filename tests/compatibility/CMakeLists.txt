# Against the release's own header, the program is a binary that was built then; against today's, a rebuild.
add_executable(release_0_1_binary release_0_1.c)
target_include_directories(release_0_1_binary BEFORE PRIVATE 0.1)
add_executable(release_0_1_source release_0_1.c)
foreach(program release_0_1_binary release_0_1_source)
  target_link_libraries(${program} PRIVATE shardc::shardc Threads::Threads m)
endforeach()

function(release_test name program)
  add_test(NAME ${name} COMMAND ${ARGN} ${PROJECT_SOURCE_DIR}/tests/in-scratch $<TARGET_FILE:${program}> ${CMAKE_CURRENT_SOURCE_DIR}/0.1)
  set_tests_properties(${name} PROPERTIES
    ENVIRONMENT "XDG_CACHE_HOME=${PROJECT_BINARY_DIR}/cache;SHARDC_BUILD=${PROJECT_BINARY_DIR};SHARDC_SELF_CHECK=off")
endfunction()

release_test(release_0_1_binary release_0_1_binary)
release_test(release_0_1_source release_0_1_source)
if(SHARDC_WITH_CUDA)
  release_test(release_0_1_gpusim release_0_1_binary ${PROJECT_SOURCE_DIR}/scripts/gpusim)
endif()

add_test(NAME release_0_1_flags COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/keeps-flags $<TARGET_FILE:shardc> ${CMAKE_CURRENT_SOURCE_DIR}/0.1/flags.txt)
