add_library(shardc_api STATIC
  compare.c doctor.c emit.c error.c folder.c generate_options.c generator.c inspect.c job.c model.c options.c
  plan_json.c plan_lines.c plan_report.c plan_text.c
  planning.c program.c session.c tensors.c trainer.c training_options.c verify.c)
target_sources(shardc_api PRIVATE candidates.c export.c export_weights.c comm_bench.c comm_report.c planner.c smallest_mesh.c)
target_include_directories(shardc_api PUBLIC ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(shardc_api PUBLIC shardc_frontend shardc_passes shardc_runtime)
