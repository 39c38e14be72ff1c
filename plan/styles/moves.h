// A move is what the sharder does with one op or output. It is found by running the sharder on it.
#ifndef SHARDC_PLAN_STYLES_MOVES_H
#define SHARDC_PLAN_STYLES_MOVES_H

#include "passes/shard/sharder.h"
#include "plan/styles/cost.h"
#include "plan/styles/outline.h"

// Stands for all forms that lead to the same moves.
typedef int FormsId;

enum { NO_FORMS = 0 };

typedef enum { HOLD_KEPT, HOLD_KEPT_NARROW, HOLD_BOUNDARY } HoldKind;

typedef struct {
    const Value *value;
    HoldKind kind;
} Hold;

typedef struct {
    int id; // from 0
    const Pattern *pattern;
    int weight_axis; // what was chosen for the pattern's weight, if that is free
    VEC(const Op *) ops;
    VEC(Hold) holds; // values that no earlier move holds
} SharderMove;

typedef struct {
    ValueForms forms;
    uint64_t held; // a bit for each form and width
} KnownForms;

typedef struct {
    Context *context;
    const CostContext *costing;
    Sharder sharder;
    Map forms_ids;
    VEC(KnownForms) forms;
    Ids key;
    int move_count;
    SharderMove *move; // the one in the making
    uint64_t *held;    // by the value of its pattern, as in KnownForms
} Mover;

Mover *mover_create(Context *context, const Outline *outline, const CostContext *costing);
// `before` has the forms of what the pattern reads, and `after` gets those of all that it touches.
const SharderMove *mover_try(Mover *mover, const Pattern *pattern, int weight_axis, const FormsId *before,
                             FormsId *after);
// The costing may differ from the mover's in all but the tensor-parallel degree, sequence parallelism and
// the purpose.
Usage move_usage(const SharderMove *move, const CostContext *costing);

#endif
