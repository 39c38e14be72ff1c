// Attention of one query a text over a cache, on CUDA.
#ifndef SHARDC_CODEGEN_CUDA_LOWER_DECODING_H
#define SHARDC_CODEGEN_CUDA_LOWER_DECODING_H

#include "codegen/emitter.h"

// `runs` is 1 for the dims that give one query, and else 0, which leaves the steps with no work.
void emit_decoding(Emitter *emitter, const AttentionCall *call, Size runs);

#endif
