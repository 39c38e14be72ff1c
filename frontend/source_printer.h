// What the two halves of print_source share: print_source.c has the statements, and print_ops.c the
// expressions.
#ifndef SHARDC_FRONTEND_SOURCE_PRINTER_H
#define SHARDC_FRONTEND_SOURCE_PRINTER_H

#include "ops/ops.h"

typedef struct {
    const char *text; // NULL for a value that is part of a cross-entropy's mean
    bool is_compound; // it needs brackets beside an operator
} Expression;

typedef struct {
    Context *context;
    const Graph *graph;
    Map layers;              // by path
    Map taken;               // the names that the model gives
    Map aliases;             // of the built-in names that those hide
    Text preamble;           // which declares them
    Expression *expressions; // by value id
    bool *is_mean;           // by the id of a cross-entropy's result
} SourcePrinter;

// What to call a built-in function or layer type.
const char *builtin_name(SourcePrinter *printer, const char *name);
// Such as "0.5" or "2.0".
const char *float_text(SourcePrinter *printer, double number);
// The cross-entropy whose mean the op completes, or NULL.
const Op *mean_loss_behind(const Op *op);
// For a split, the list of its results.
Expression print_op(SourcePrinter *printer, const Op *op);

#endif
