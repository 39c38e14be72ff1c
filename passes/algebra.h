// Shorthand for passes that write formulas. The macros need a `graph` in scope.
#ifndef SHARDC_PASSES_ALGEBRA_H
#define SHARDC_PASSES_ALGEBRA_H

#include "ops/build.h"

#define ADD(a, b) build_binary(graph, &op_add, a, b)
#define SUBTRACT(a, b) build_binary(graph, &op_subtract, a, b)
#define MULTIPLY(a, b) build_binary(graph, &op_multiply, a, b)
#define DIVIDE(a, b) build_binary(graph, &op_divide, a, b)
#define MAXIMUM(a, b) build_binary(graph, &op_maximum, a, b)
#define AT_LEAST(a, b, then, otherwise) EMIT(graph, &op_at_least, ATTRIBUTES(0), a, b, then, otherwise)
#define NUMBER(number) build_number(graph, number)
#define INTEGER(integer) build_integer(graph, integer)

static inline int last_axis(const Value *x) {
    return x->shape.rank - 1;
}

// The axis stays, with size 1.
Value *reduce_axis(Graph *graph, const OpType *type, Value *x, int axis);
// x itself if it has that shape.
Value *reshaped(Graph *graph, Value *x, Shape shape);
Value *narrowed(Graph *graph, Value *x, int axis, Size start, Size length);
// Of integers that are not negative.
Value *quotient(Graph *graph, Value *x, int64_t divisor);
// As a scalar.
Value *element_of(Graph *graph, Value *vector, int index);
Value *build_control(Graph *graph, int clock, Control control);
// One of RANDOM_SEED and the like.
Value *build_count(Graph *graph, int index);
// `then` once there have been `start` updates.
Value *from_update(Graph *graph, int64_t start, Value *then, Value *before);
// A view of x that has the placements of the example.
Value *placed_like(Graph *graph, Value *x, const Value *example);
// Gives a value that was just made the example's placement under tensor parallelism.
Value *placed_as(Value *made, const Value *example);
// `split` is NULL for one that neither splits nor gathers.
Value *tp_collective(Graph *graph, const OpType *type, Value *x, const Placement *split);
// The sum over a mesh axis of a value that is taken as partial on it.
Value *summed_across(Graph *graph, MeshAxis mesh_axis, Value *x);

#endif
