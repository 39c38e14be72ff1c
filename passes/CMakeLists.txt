add_library(shardc_passes STATIC
  decompose.c guard_ids.c inherit_styles.c merge_equal.c pipeline.c prune.c rewrite.c shard.c wishes.c)
target_link_libraries(shardc_passes PUBLIC shardc_ir)
