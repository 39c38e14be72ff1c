add_library(shardc_passes STATIC
  algebra.c guard_ids.c input_rules.c outputs.c passes.c prune.c rewrite.c salt_dropout.c
  compress/calibrate.c compress/compress.c compress/decompose_mask.c compress/decompose_packed.c
  compress/decompose_quantize.c compress/features.c compress/match.c compress/patterns.c compress/reduce_layers.c
  compress/runs.c compress/schedule.c compress/shrink.c
  decode/interface.c decode/kv_cache.c decode/pick_position.c decode/position_flow.c
  derive/autodiff.c derive/gradients.c derive/optimizer.c derive/recompute.c derive/regather.c derive/zero.c
  lower/common_subexpressions.c lower/decompose.c lower/decompose_ids.c lower/decompose_neural.c lower/equalize.c
  lower/merge_collectives.c lower/round_products.c lower/sections.c lower/whole_index.c
  shard/cut_hints.c shard/inherit_styles.c shard/rewrite_collectives.c shard/shard.c shard/shard_batch.c
  shard/shard_data.c shard/sharder.c)
target_link_libraries(shardc_passes PUBLIC shardc_ir PRIVATE PkgConfig::XXHASH PkgConfig::PCRE2)
