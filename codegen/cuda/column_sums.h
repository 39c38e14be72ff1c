// A CUDA kernel that reduces rows can sum columns on the way, if a thread keeps to the same few columns. The
// rows are distributed to shares. A thread sums a share in its registers, and another kernel adds up the
// shares.
#ifndef SHARDC_CODEGEN_CUDA_COLUMN_SUMS_H
#define SHARDC_CODEGEN_CUDA_COLUMN_SUMS_H

#include "codegen/emitter.h"

bool has_column_sums(const Kernel *kernel);
// Takes a scheduled kernel. Where its layout does not suit, each sum gets a kernel of its own.
void emit_with_column_sums(Emitter *emitter, const Kernel *kernel);

#endif
