target_sources(shardc_runtime PRIVATE
  cpu/collectives.c cpu/cpu_device.c cpu/matmul.c cpu/measure.c cpu/mpi_collectives.c cpu/pool.c cpu/skinny.c)
# gcc vectorises loops of unknown length only from -O3.
set_source_files_properties(cpu/collectives.c cpu/skinny.c PROPERTIES COMPILE_OPTIONS -O3)
