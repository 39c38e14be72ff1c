add_library(shardc_api STATIC
  error.c generator.c job.c model.c options.c session.c tensors.c trainer.c)
target_include_directories(shardc_api PUBLIC ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(shardc_api PUBLIC shardc_driver)

# The soname changes only if a released program would break.
add_library(shardc_shared SHARED $<TARGET_OBJECTS:shardc_api>)
add_library(shardc::shardc ALIAS shardc_shared)
target_link_libraries(shardc_shared PRIVATE shardc_api)
target_link_options(shardc_shared PRIVATE LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
target_include_directories(shardc_shared INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
set_target_properties(shardc_shared PROPERTIES
  OUTPUT_NAME shardc EXPORT_NAME shardc VERSION ${PROJECT_VERSION} SOVERSION 0 LINKER_LANGUAGE C
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR} LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
