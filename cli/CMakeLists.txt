add_executable(shardc
  arguments.c bench_comm.c commands.c generate.c job.c main.c output.c progress.c train.c train_log.c
  train_plot.c)
embed_text(shardc LOSS_PLOT_TEMPLATE loss_plot.svg)
target_link_libraries(shardc PRIVATE shardc_api)
set_target_properties(shardc PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
