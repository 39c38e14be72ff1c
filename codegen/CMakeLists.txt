# What codegen writes and the runtime reads.
add_library(shardc_executable STATIC
  executable.c old_input_rules.c program_fields.c program_file.c program_select.c verify_steps.c)
target_link_libraries(shardc_executable PUBLIC shardc_ir)

add_library(shardc_codegen STATIC
  column_sums.c cuda_layout.c emit_formulas.c emitter.c epilogue.c fuse.c generate.c interface.c kernel.c lifetimes.c
  listing.c lower_calls.c lower_collectives.c lower_decoding.c lower_ops.c lower_packed.c merge_launches.c
  online_sums.c overlap.c print_c.c print_calls.c print_cuda.c print_cuda_kernel.c print_merged.c printer.c
  split_columns.c view.c)
target_link_libraries(shardc_codegen PUBLIC shardc_executable)

embed_text(shardc_codegen cpu_prelude_source kernels/prelude.c kernels/numbers.c)
embed_text(shardc_codegen cuda_prelude_source kernels/prelude.cu kernels/numbers.c kernels/storage.cu
  kernels/online_sum.cu)
embed_text(shardc_codegen cuda_collectives_source kernels/collectives.cu)
embed_text(shardc_codegen cuda_epilogue_source kernels/epilogue.cu)
embed_text(shardc_codegen cuda_merged_source kernels/merged.cu)
set(cuda_attention_extras kernels/tensor_cores.cu kernels/tensor_tiles.cu kernels/tensor_attention.cu)
set(cuda_attention_cached_extras kernels/attention_split.cu)
set(cuda_attention_grad_extras kernels/tensor_attention_grad.cu)
set(devices cpu cuda)
set(suffixes c cu)
foreach(device suffix IN ZIP_LISTS devices suffixes)
  embed_text(shardc_codegen ${device}_attention_source
    kernels/attention_call.c kernels/attention_tiles.${suffix} kernels/attention.${suffix} ${${device}_attention_extras})
  embed_text(shardc_codegen ${device}_attention_cached_source
    kernels/attention_cached.${suffix} ${${device}_attention_cached_extras})
  embed_text(shardc_codegen ${device}_attention_grad_source
    kernels/attention_grad.${suffix} ${${device}_attention_grad_extras})
  embed_text(shardc_codegen ${device}_scatter_add_source kernels/scatter_add.${suffix})
  embed_text(shardc_codegen ${device}_packed_source kernels/packed.${suffix})
endforeach()
