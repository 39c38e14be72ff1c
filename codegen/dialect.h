// What differs between the C and the CUDA output.
#ifndef SHARDC_CODEGEN_DIALECT_H
#define SHARDC_CODEGEN_DIALECT_H

#include "codegen/print_calls.h"

// The hand-written texts that a module holds if it needs them. Each may use those before it.
typedef enum {
    LIBRARY_ATTENTION,
    LIBRARY_ATTENTION_CACHED,
    LIBRARY_ATTENTION_GRAD,
    LIBRARY_SCATTER_ADD,
    LIBRARY_PACKED,
    LIBRARY_COLLECTIVES,
    LIBRARY_MERGED,
    LIBRARY_EPILOGUE,
    LIBRARY_COUNT,
} KernelLibrary;

enum { MOST_GRADIENT_KERNELS = 2 };
enum { PACKED_ITEM_ROWS = 8 }; // as SC_PACKED_ROWS in packed.c and packed.cu

typedef void AttentionPrinter(Printer *printer, const AttentionCall *call);

typedef struct {
    // These print a body, and set the items, their cost and the threads.
    void (*print_kernel)(Printer *printer, const Kernel *kernel);
    AttentionPrinter *print_attention;
    AttentionPrinter *print_attention_grad[MOST_GRADIENT_KERNELS]; // the last may be NULL
    void (*print_scatter_add)(Printer *printer, const ScatterCall *call);
    // This one leaves the items to its caller.
    void (*print_packed)(Printer *printer, const char *name, int bits, Size width, const char *arguments);
    // What goes between the entry's name and its body, and what goes before the name.
    void (*print_parameters)(Text *text, const Printer *printer);
    void (*print_qualifiers)(Text *text, const Printer *printer);
    const char *prelude, *libraries[LIBRARY_COUNT];
} Dialect;

extern const Dialect C_DIALECT, CUDA_DIALECT;

#endif
