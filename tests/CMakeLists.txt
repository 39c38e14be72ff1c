pkg_check_modules(CHECK REQUIRED IMPORTED_TARGET check)

add_library(test_harness STATIC harness.c)
target_link_libraries(test_harness PUBLIC shardc_support PkgConfig::CHECK)
target_compile_definitions(test_harness PUBLIC
  PROJECT_FOLDER="${PROJECT_SOURCE_DIR}" BUILD_FOLDER="${PROJECT_BINARY_DIR}")

# check_test(NAME SOURCES file... LIBRARIES target... [LAUNCHER command...]): a Check program in CTest.
function(check_test name)
  cmake_parse_arguments(PARSE_ARGV 1 TEST "" "" "SOURCES;LIBRARIES;LAUNCHER")
  add_executable(test_${name} ${TEST_SOURCES})
  target_link_libraries(test_${name} PRIVATE ${TEST_LIBRARIES} test_harness)
  add_test(NAME ${name} COMMAND ${TEST_LAUNCHER} $<TARGET_FILE:test_${name}>)
  set_tests_properties(${name} PROPERTIES
    ENVIRONMENT "XDG_CACHE_HOME=${PROJECT_BINARY_DIR}/cache;SHARDC_BUILD=${PROJECT_BINARY_DIR}")
endfunction()

add_subdirectory(frontend)
add_subdirectory(io)
if(SHARDC_WITH_CUDA)
  add_subdirectory(gpusim)
  add_subdirectory(cuda)
endif()
