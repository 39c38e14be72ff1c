#ifndef SHARDC_CODEGEN_CUDA_PRINT_MERGED_H
#define SHARDC_CODEGEN_CUDA_PRINT_MERGED_H

#include "codegen/emitter.h"

// Gives each step that has members its kernel.
void print_merged_kernels(Emitter *emitter);

#endif
