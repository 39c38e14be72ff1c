add_library(shardc_plan STATIC
  candidates.c machine.c measure_cpu.c model_flops.c planner.c smallest_mesh.c utilization.c workload.c
  forecast/forecast.c forecast/memory.c forecast/time.c
  links/bench.c links/fit.c
  styles/cost.c styles/estimate.c styles/moves.c styles/outline.c styles/search.c)
embed_files(shardc_plan machine_files machines)
target_link_libraries(shardc_plan PUBLIC shardc_passes shardc_runtime)
