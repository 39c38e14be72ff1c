add_executable(example-embed embed.c)
target_link_libraries(example-embed PRIVATE shardc_api)
