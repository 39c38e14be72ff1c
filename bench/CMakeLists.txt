add_executable(bench-worker worker.c)
target_link_libraries(bench-worker PRIVATE shardc_api)
set_target_properties(bench-worker PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
