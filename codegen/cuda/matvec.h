// Kernels that multiply fixed weights with a few rows, and do what comes before and after that.
#pragma once

#include "codegen/cuda/parts.h"
#include "codegen/epilogue.h"

enum { MOST_VECTORS = 8 }; // as in matvec.cu

typedef struct {
    VEC(const ProductForm *) products; // of one left operand, and with matrices of one type
    const Kernel *prologue;            // makes that operand; or NULL. It is not scheduled.
    Epilogue epilogue;
    Ints unread; // buffers that the prologue or the epilogue writes, and that no other step reads
} Matvec;

static inline bool matvec_stores(const Matvec *matvec, int buffer) {
    VEC_EACH (unread, &matvec->unread)
        if (*unread == buffer)
            return false;
    return true;
}

// print_matvec.c
// A size that is 0 unless the product's left operand fits in shared memory; NULL if it never does.
Size fits_on_stage(const ProductForm *product);
// Whether all of up to MOST_VECTORS rows do.
bool always_fits_on_stage(const ProductForm *product);
// Unless it stages its vectors, the kernel does without the prologue.
void emit_matvec(Emitter *emitter, const Matvec *matvec, bool stages);

// print_epilogue.c. The text around has the number of the thread's `pair`, and its ScPlace `at`. A thread
// without a result still runs the text.
typedef struct StagePrinter StagePrinter;

// Declares held0 and so on, and loads what needs no result, so that it arrives during the product.
StagePrinter *print_epilogue_start(Printer *printer, const Epilogue *epilogue);
// For when the sums are in their variables.
void print_epilogue_stages(Printer *printer, const Epilogue *epilogue, StagePrinter *stages);
void print_held_store(Printer *printer, const HeldMatrix *held, int index);

// matvec.c, as in a Backend.
void fuse_matvecs(Lowering *lowering);
