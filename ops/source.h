// An op's source form: the function of the language that builds it, and the expression that an export prints.
#pragma once

#include "ops/build.h"

enum { MOST_FORMALS = 8, MOST_CHOICES = 3 };

// What an argument may be, and the member of its Actual that it sets.
typedef enum {
    FORMAL_TENSOR,  // tensor and shape
    FORMAL_TENSORS, // tensors
    FORMAL_INTEGER, // integer
    FORMAL_NUMBER,  // number
    FORMAL_BOOLEAN, // integer
    FORMAL_CHOICE,  // integer: the index among the choices
    FORMAL_TEXT,    // text
    FORMAL_SHAPE,   // shape
    FORMAL_PARTS,   // integer for a count of equal parts, else sizes
    FORMAL_AXES,  // integer: a bit for each of those axes of the first argument, or for all if it is left out
    FORMAL_RANGE, // range: two finite numbers in order
} FormalKind;

typedef struct {
    const char *name; // "a|b" has two spellings
    FormalKind kind;
    double absent; // the value of a number or an integer that is left out
    const char *choices[MOST_CHOICES];
    const char *bounds; // if set, an integer lies from `least` to `most`, and this says so
    int64_t least, most;
} Formal;

// An argument, checked against its formal. It is zero if it was left out and has no default.
typedef struct {
    bool given, is_list;
    Value *tensor;
    Values tensors;
    int64_t integer;
    double number, range[2];
    const char *text;
    Shape shape;
    Sizes sizes;
} Actual;

struct SourceFunction {
    const char *name;
    Value *(*build)(Graph *graph, const OpType *type, const Actual *arguments);
    int required; // how many formals, from the first
    Formal formals[MOST_FORMALS];
    bool gives_list;            // of all results of the op that it builds
    const OpType *variant;      // what the second choice of its second argument builds instead, or NULL
    const SourceFunction *next; // another function of the same row, or NULL
};

#define TAKES(what, spellings, ...) \
    { spellings, .kind = FORMAL_##what, __VA_ARGS__ }
#define FUNCTION(name, build, required, ...) \
    (&(const SourceFunction){name, build, required, .formals = {__VA_ARGS__}})
// The head of a function's `build`. It gets the row that has the function.
#define BUILDER(name) static Value *name(Graph *graph, const OpType *type UNUSED, const Actual *arguments)

struct SourceExpression {
    const char *text; // NULL for a value that is part of a cross-entropy's mean
    bool is_compound; // it needs brackets beside an operator
};

struct SourcePrinter {
    Context *context;
    const Graph *graph;
    Map layers;                    // by path
    Map taken;                     // the names that the model gives
    Map aliases;                   // of the built-in names that those hide
    Text preamble;                 // which declares them
    SourceExpression *expressions; // by value id
    bool *is_mean;                 // by the id of a cross-entropy's result
};

// The head of a row's `print`. Sizes come from the values, which may have shrunk, and not from attributes.
#define PRINTER(name) static SourceExpression name(SourcePrinter *printer UNUSED, const Op *op UNUSED)
#define PRINTED(...) format_string(printer->context, __VA_ARGS__)

// What to call a built-in function or layer type, whose name the model may have taken.
const char *builtin_name(SourcePrinter *printer, const char *name);
// Such as "0.5" or "2.0".
const char *float_text(SourcePrinter *printer, double number);
const char *operand_text(const SourcePrinter *printer, const Op *op, int slot);
// The operand's text, in brackets if it needs them beside an operator.
const char *bracketed(SourcePrinter *printer, const Op *op, int slot);
// A call of the row's function on the first `operands` ones. `more` is the other arguments, each after a
// comma.
SourceExpression print_call(SourcePrinter *printer, const Op *op, int operands, const char *more);
const char *quantized_text(SourcePrinter *printer, const Op *op, const Quantizer *quantizer);
// The cross-entropy whose mean the op completes, or NULL.
const Op *mean_loss_behind(const Op *op);

// For a row's `print`: its first operand, since elaboration adds the op by itself; its function, on all
// operands; and the call of its layer.
SourceExpression print_operand(SourcePrinter *printer, const Op *op);
SourceExpression print_plain_call(SourcePrinter *printer, const Op *op);
SourceExpression print_layer_call(SourcePrinter *printer, const Op *op);
