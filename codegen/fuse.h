// Joins elementwise ops, gathers and reductions into kernels. An op joins the open groups of its operands,
// and a group becomes a kernel only when something outside it needs one of its values in memory. Open
// groups never depend on each other, so any two may merge.
#ifndef SHARDC_CODEGEN_FUSE_H
#define SHARDC_CODEGEN_FUSE_H

#include "codegen/emitter.h"

typedef struct Group Group;

typedef struct {
    bool in_memory;
    View view;
    Group *group;
    int uses, uses_left; // by ops and outputs; by those not yet lowered
    const Op *user;      // the last, or NULL
    const Op *rounding;  // a user that stores it in 16 bits, until that is lowered
    bool is_early;       // lowered before its turn, as such a user's result may be
    bool is_waiting;     // its turn has passed, and it is not lowered yet
    bool feeds_backward; // a matmul or a hand-written kernel of the backward pass depends on it
    int node, node_kernel;
} ValueState;

typedef struct {
    Emitter *emitter;
    const Graph *graph;
    ValueState *values; // by id
    int kernels_built;
    VEC(Group *) groups; // all that are open, and some that no longer are
} Fuser;

// Sets `stored` in each value. `uses` is by value id.
void assign_stored_types(const Graph *graph, const int *uses, const Executable *executable);

Fuser fuser_create(Emitter *emitter, const Graph *graph);
bool is_fusible(const Op *op);
void fuser_add(Fuser *fuser, const Op *op);
// Emits what is needed to have the value in memory.
View fuser_view(Fuser *fuser, const Value *value);
// Emits the groups that reduce or assign, whose large operands would otherwise be kept until a result is
// needed.
void fuser_release_memory(Fuser *fuser);
// Whether the value has a buffer of its own, which only one op ever reads.
bool fuser_is_private(const Fuser *fuser, const Value *value);
// Whether it can change places with any other such op that it does not depend on.
bool fuser_may_reorder(const Op *op);
// Whether such an op is better lowered later, since it would end a kernel that can do more: a
// norm's backward kernel can sum further columns, and the loss's can write the gradient of the logits.
bool fuser_should_wait(const Fuser *fuser, const Op *op);
// Records a result that was lowered some other way.
void fuser_define(Fuser *fuser, const Value *value, View view);
void fuser_finish_op(Fuser *fuser, const Op *op);
// As fuser_finish_op, but before the op's turn, which is then passed over.
void fuser_finish_early(Fuser *fuser, const Op *op);

#endif
