add_executable(bench-worker worker.c)
target_link_libraries(bench-worker PRIVATE shardc_api)
set_target_properties(bench-worker PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

add_executable(bench-peak EXCLUDE_FROM_ALL peak.c)
target_compile_options(bench-peak PRIVATE -O2 -march=native -ffp-contract=fast)
target_link_libraries(bench-peak PRIVATE Threads::Threads m)
set_target_properties(bench-peak PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
