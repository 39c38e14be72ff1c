add_subdirectory(comm)
add_subdirectory(io)
add_subdirectory(cuda)

add_library(shardc_runtime STATIC
  formulas.c guards.c handshake.c host_memory.c inputs.c machine_file.c memory_plan.c random.c
  parameters.c ranking.c rank.c rank_transfer.c run.c session.c
  forecast/forecast.c forecast/memory.c forecast/step_time.c forecast/timeline.c
  export/matrix.c generate/request.c generate/sampling.c generate/step.c
  links/bench.c links/fit.c machine_text.c
  trace/chrome.c trace/recorder.c trace/table.c trace/trace.c
  train/agreement.c train/checkpoint_folder.c train/checkpoint_load.c train/checkpoint_save.c
  train/step.c train/trainer.c
  train/config.c train/config_compression.c train/config_optimizer.c train/config_section.c
  train/data.c train/schedule.c train/shuffle.c train/tokens.c)
embed_files(shardc_runtime machine_files machines)
target_link_libraries(shardc_runtime PUBLIC shardc_codegen shardc_comm shardc_cuda shardc_io)
include(cpu/sources.cmake)
