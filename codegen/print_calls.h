#ifndef SHARDC_CODEGEN_PRINT_CALLS_H
#define SHARDC_CODEGEN_PRINT_CALLS_H

#include "codegen/printer.h"

// q, k and v are [batch, positions, heads * size] with adjacent features; the mask and out are dense.
typedef struct {
    const Op *op;
    View q, k, v, mask, out;
} AttentionCall;

// The arguments that both hand-written attention kernels take. Sets the items to tiles of `tile` queries.
const char *printer_attention_arguments(Printer *printer, const AttentionCall *call, int tile);
// Key size, value size, causal, masked.
const char *printer_attention_form(Printer *printer, const AttentionCall *call);

#endif
