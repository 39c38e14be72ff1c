#ifndef SHARDC_CODEGEN_CUDA_MERGE_LAUNCHES_H
#define SHARDC_CODEGEN_CUDA_MERGE_LAUNCHES_H

#include "codegen/emitter.h"

// Makes one step of generated kernels that do not depend on each other, among the steps from `first_step` on,
// which are one segment. Only for CUDA, and print_merged_kernels must follow the last segment.
void merge_launches(Emitter *emitter, int first_step);

#endif
