target_sources(shardc_runtime PRIVATE
  cpu/collectives.c cpu/cpu_device.c cpu/matmul.c cpu/measure.c cpu/mpi_collectives.c cpu/onednn.c cpu/pool.c
  cpu/offer.c cpu/skinny.c)
# gcc vectorises loops of unknown length only from -O3.
set_source_files_properties(cpu/collectives.c cpu/skinny.c PROPERTIES COMPILE_OPTIONS "-O3;-ffp-contract=fast")
if(CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
  target_sources(shardc_runtime PRIVATE cpu/tiled_avx2.c cpu/tiled_avx512.c)
  # Sanitizers would make every test that multiplies many times slower. The kernels' own test has them.
  set(tiled_options -O2 -ffp-contract=fast -fno-sanitize=all)
  set_source_files_properties(cpu/tiled_avx2.c PROPERTIES COMPILE_OPTIONS "${tiled_options};-mavx2;-mfma")
  set_source_files_properties(cpu/tiled_avx512.c PROPERTIES COMPILE_OPTIONS "${tiled_options};-mavx512f;-mavx512vl;-mfma")
endif()
