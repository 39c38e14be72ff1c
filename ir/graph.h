// A graph is a list of ops in the order they run. A pass reads one graph and builds another.
#pragma once

#include "ir/attributes.h"
#include "support/text.h"

enum { MAX_OPS = 500000 };

typedef struct OpType OpType;

typedef struct {
    int id;
    DType dtype;
    DType stored; // in memory, unless it only moves another value's elements; see codegen/storage.c
    Shape shape;  // of what one rank holds
    Placement placement[PLACEMENT_AXES];
    bool differentiable; // a float that depends on a parameter or an input
    Op *producer;
} Value;

typedef VEC(Value *) Values;

struct Op {
    const OpType *type;
    Values operands, results;
    Attributes attributes;
    const Site *site;
    const char *layer; // the path of the innermost layer or module, or ""
    Phase phase;
    int origin;            // as in an Origin
    const Origin *members; // of a merged collective, by operand; else NULL
};

// Ids that must lie in [0, count), or be the ignored one.
typedef struct {
    Size count;
    bool has_ignored;
    int64_t ignored;
    const char *user; // such as "the embedding wte"
} IdRange;

typedef struct {
    const char *name;
    Value *value;
    const Site *site;
    int split_axis;                 // `split(axis)`, from 0, or NO_AXIS
    const IdRange *guard;           // if set, the output is not the user's: it is there to be checked
    const Declaration *gradient_of; // NULL unless the output is a gradient
    Placement placement[PLACEMENT_AXES];
} Output;

typedef enum {
    LEVEL_LOGICAL, // as for one device
    LEVEL_SHARDED, // placements are typed and checked
    LEVEL_DERIVED, // with a backward pass, whose rules work on pieces; only collectives have placements
                   // checked
    LEVEL_RANK,    // primitives on a rank's own data; not every value keeps a placement
} Level;

typedef struct {
    Context *context;
    Model *model;
    Level level;
    VEC(Op *) ops;
    VEC(Output) outputs;
    int value_count;
    const Site *site; // given to new ops, and to errors; see graph_locate
    const char *layer;
    Phase phase;
    int origin;
    Context *storage; // of the ops and the values, which no other graph points into
} Graph;

// A part of a routine. Sections share what is stored: inputs, parameters and states.
typedef struct {
    Routine routine;
    bool repeated; // for each micro-batch
    Graph *graph;
} Section;

typedef VEC(Section) Sections;

Graph *graph_create(Model *model, Level level);
// Frees the ops and the values before the model ends, also for copies of the struct.
void graph_release(Graph *graph);
void graph_locate(Graph *graph, const Site *site, const char *layer);
// New ops get the site, the layer, the phase and the origin of this one.
void graph_locate_beside(Graph *graph, const Op *op);
// Throws at the graph's current site.
#define GRAPH_ERROR(graph, ...) throw_at((graph)->context, (graph)->site, __VA_ARGS__)

// Appends an op, and infers its results; throws if the operands do not fit. It copies the attributes' shape
// and placements.
Op *graph_add(Graph *graph, const OpType *type, int count, Value *const *operands, Attributes attributes);
// The only result of a new op.
#define EMIT(graph, type, attributes, ...)                                                              \
    (graph_add(graph, type, COUNT_OF(((Value *[]){__VA_ARGS__})), (Value *[]){__VA_ARGS__}, attributes) \
         ->results.items[0])
// For an op type's `infer`.
void graph_add_result(Graph *graph, Op *op, DType dtype, Shape shape);

// A copy of an op on other operands, at the same site and with the same placements.
Op *graph_copy(Graph *graph, const Op *op, Value *const *operands);

// By value id: how often ops and outputs read it.
int *graph_count_uses(const Graph *graph);

// By value id.
typedef struct {
    const int *counts; // with outputs
    Op **last;         // NULL if no op reads it
} Users;

Users graph_find_users(Context *context, const Graph *graph);
// NULL unless one op reads the value, once, and it is no output.
Op *sole_user(const Users *users, const Value *value);
// That user if it rounds, or else NULL.
const Op *sole_rounding(const Users *users, const Value *value);

Size graph_size(const Graph *graph, int64_t value);
// Throws if a constant is negative (or zero, when `positive`); otherwise leaves that, and being whole,
// to be checked when the dims are known.
void graph_require(Graph *graph, Size size, bool positive);
// Throws if a number of positions is above `most`, or leaves that to be checked when the dims are known.
// `limit` says what `most` is.
void graph_limit(Graph *graph, Size length, int64_t most, const char *limit);
// a / b, which must be whole. NULL if that can never be shown.
Size graph_divide(Graph *graph, Size a, Size b);

// Such as "f32[batch, 768]".
const char *value_text(Context *context, const Value *value);

// Throws, naming `pass`, if the graph breaks a rule of its level.
void graph_verify(const Graph *graph, const char *pass);

// A line for each op, such as `%7: f32[batch, 32] tp=S(1: 64) = matmul(%5, %6)  # fc`.
void graph_print(Text *text, const Graph *graph);
