add_library(shardc_codegen STATIC
  cache.c emitter.c fuse.c generate.c host_compiler.c interface.c kernel.c listing.c lower_calls.c lower_collectives.c lower_ops.c
  print_c.c print_calls.c print_cuda.c printer.c program_fields.c program_file.c program_select.c view.c
  cuda_layout.c print_cuda_kernel.c split_columns.c overlap.c verify_steps.c lower_packed.c lower_decoding.c
  online_sums.c column_sums.c epilogue.c host_build.c lifetimes.c merge_launches.c print_merged.c)
target_link_libraries(shardc_codegen PUBLIC shardc_ir)
if(SHARDC_WITH_CUDA)
  target_sources(shardc_codegen PRIVATE nvrtc.c)
  target_link_libraries(shardc_codegen PRIVATE shardc_cuda_headers)
else()
  target_sources(shardc_codegen PRIVATE nvrtc_absent.c)
endif()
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
