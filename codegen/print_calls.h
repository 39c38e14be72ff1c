// Calls of the hand-written kernels, whose arguments are the same in C and CUDA.
#ifndef SHARDC_CODEGEN_PRINT_CALLS_H
#define SHARDC_CODEGEN_PRINT_CALLS_H

#include "codegen/printer.h"
#include "ops/tiled.h"

// q, k, v and all gradients are [batch, positions, heads * size] with adjacent features. The other operands
// and results are dense, and so are the gradients of q, k and v in C.
typedef struct {
    const Attributes *attributes;
    bool has[TILED_SLOTS];
    View operands[TILED_SLOTS];
    View results[3];
} AttentionCall;

// Of q or of k.
Size attention_heads(const AttentionCall *call, TiledSlot side);
// Sets the items to tiles of the positions of each head of q or of k. A `tile` of 0 is all positions.
void printer_attention_items(Printer *printer, const AttentionCall *call, TiledSlot side, int tile);
// The key size and the value size.
const char *printer_attention_form(Printer *printer, const AttentionCall *call);
// As `call`, an ScAttention.
void printer_declare_attention(Printer *printer, const AttentionCall *call);
// Declares that, and returns it, the tensors to read, and results `first` to `end` - 1.
const char *printer_attention_arguments(Printer *printer, const AttentionCall *call, int first, int end);

// Takes the table, the ids and the rows to add. The first two are dense, and the rows have adjacent features.
// Sets the items to the stripes of columns.
const char *printer_scatter_arguments(Printer *printer, const View *operands, int stripe);

enum { PACKED_ITEM_ROWS = 8 }; // as SC_PACKED_ROWS in packed.c and packed.cu
enum { PACKED_WORD_BITS = 32 };

// Takes dense operands, the last of which is either ids or vectors that start their buffer. Sets the items to
// bundles of the weight's rows.
const char *printer_packed_arguments(Printer *printer, const Op *op, const View *operands, View result);

#endif
