add_library(shardc_api STATIC
  candidates.c comm_bench.c comm_report.c companions.c compare.c doctor.c emit.c error.c export.c export_weights.c
  folder.c generate_options.c generator.c inspect.c job.c measure.c model.c options.c plan_json.c plan_lines.c
  plan_report.c plan_text.c planner.c planning.c program.c provenance.c replacing.c session.c smallest_mesh.c tensors.c
  trainer.c training_options.c training_settings.c verify.c
  pictures/diagram.c pictures/dot.c pictures/flow.c pictures/fold.c pictures/graphviz.c pictures/memory_chart.c
  pictures/page.c pictures/reasons.c)
embed_text(shardc_api PAGE_TEMPLATE pictures/page.html)
embed_text(shardc_api PAGE_STYLE pictures/page.css)
target_include_directories(shardc_api PUBLIC ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(shardc_api PUBLIC shardc_codegen shardc_frontend shardc_passes shardc_runtime)

# The soname changes only if a released program would break.
add_library(shardc_shared SHARED $<TARGET_OBJECTS:shardc_api>)
add_library(shardc::shardc ALIAS shardc_shared)
target_link_libraries(shardc_shared PRIVATE shardc_api)
target_link_options(shardc_shared PRIVATE LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
target_include_directories(shardc_shared INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
set_target_properties(shardc_shared PROPERTIES
  OUTPUT_NAME shardc EXPORT_NAME shardc VERSION ${PROJECT_VERSION} SOVERSION 0 LINKER_LANGUAGE C
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR} LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
