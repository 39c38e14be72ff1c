// What differs between the C and the CUDA output.
#ifndef SHARDC_CODEGEN_DIALECT_H
#define SHARDC_CODEGEN_DIALECT_H

#include "codegen/print_calls.h"

typedef struct {
    // These print a body, and set the items, their cost and the threads.
    void (*print_kernel)(Printer *printer, const Kernel *kernel);
    void (*print_attention)(Printer *printer, const AttentionCall *call);
    // What goes between the entry's name and its body, and what goes before the name.
    void (*print_parameters)(Text *text, const Printer *printer);
    void (*print_qualifiers)(Text *text, const Printer *printer);
    const char *prelude, *attention, *collectives;
} Dialect;

extern const Dialect C_DIALECT, CUDA_DIALECT;

#endif
