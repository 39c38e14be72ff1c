check_test(mesh_rewrite SOURCES rewrite_test.c LIBRARIES test_run)
device_test(mesh_overlap overlap_test.c)
device_test(mesh_data data_test.c)
device_test(mesh_property property_test.c)
starts_early(mesh_property)
if(SHARDC_WITH_CUDA)
  check_test(mesh_replicas SOURCES replicas_test.c LIBRARIES test_run
    LAUNCHER ${PROJECT_SOURCE_DIR}/scripts/gpusim)
endif()
