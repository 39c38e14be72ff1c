// The files of codegen/kernels, embedded by the build.
#ifndef SHARDC_CODEGEN_KERNEL_SOURCES_H
#define SHARDC_CODEGEN_KERNEL_SOURCES_H

extern const char cpu_prelude_source[], cpu_attention_source[], cpu_attention_cached_source[],
    cpu_attention_grad_source[], cpu_scatter_add_source[], cpu_packed_source[];
extern const char cuda_prelude_source[], cuda_attention_source[], cuda_attention_cached_source[],
    cuda_attention_grad_source[], cuda_scatter_add_source[], cuda_packed_source[], cuda_collectives_source[];
extern const char cuda_merged_source[], cuda_epilogue_source[];

#endif
