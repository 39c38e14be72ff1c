add_library(shardc_passes STATIC
  algebra.c autodiff.c cache.c decompose.c decompose_ids.c decompose_neural.c equalize.c gradients.c guard_ids.c
  inherit_styles.c input_rules.c merge_collectives.c merge_equal.c optimizer.c outputs.c pick_position.c pipeline.c
  prune.c recompute.c regather.c rewrite.c rewrite_collectives.c round_products.c salt_dropout.c sections.c shard.c
  shard_batch.c shard_data.c sharder.c text_model.c trace.c whole_index.c wishes.c zero.c
  compress/calibrate.c compress/compress.c compress/decompose_mask.c compress/decompose_packed.c
  compress/decompose_quantize.c compress/features.c compress/match.c compress/patterns.c compress/reduce_layers.c
  compress/runs.c compress/schedule.c compress/shrink.c
  planner/cost.c planner/estimate.c planner/front.c planner/moves.c planner/outline.c planner/search.c planner/tasks.c)
target_link_libraries(shardc_passes PUBLIC shardc_ir PRIVATE PkgConfig::XXHASH PkgConfig::PCRE2)
