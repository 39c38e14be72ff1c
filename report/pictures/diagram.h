// What pictures are made from. A flow is the forward graph, with what each op makes rank 0 send in the
// compiled program. A diagram has its boxes and arrows, with weights and constants as rows in their user's
// box.
#pragma once

#include "ops/ops.h"
#include "report/report.h"

typedef enum { PART_FORWARD, PART_RECOMPUTED, PART_BACKWARD, PART_UPDATE, STEP_PARTS } StepPart;

// One tensor of a collective.
typedef struct {
    const Op *origin; // NULL for the check of ids and the norm of all gradients
    StepPart part;
    StepKind kind;
    MeshAxis mesh_axis;
    int64_t bytes, times;
    bool equalizes; // as in an Origin
} TensorTransfer;

typedef VEC(TensorTransfer) TensorTransfers;
typedef VEC(const Op *) Ops;

typedef struct {
    Context *context;
    const PlanReport *report;
    const Graph *graph;
    Ops *users;              // by value id
    const char **outputs;    // by value id: the name of an output that it is, or NULL
    TensorTransfers *caused; // by origin; those of NO_ORIGIN come first
    Map layers;              // by path: the built-in ones
} Flow;

Flow flow_create(Context *context, const PlanReport *report, const Graph *graph);
// The parameter that a value is, but for collectives; or NULL.
const Op *weight_behind(const Value *value);
// A dropout that is off.
bool flow_is_idle(const Flow *flow, const Op *op);

const char *step_part_name(StepPart part);
// `path` without the block that it lies in, such as "h.0", which may be "".
const char *path_within(const char *path, const char *block);

// Why the transfer is there, as sentences. Layers are named from within the block, or by their patterns if
// that is NULL.
const char *transfer_reason(const Flow *flow, const TensorTransfer *transfer, const char *block);

typedef struct {
    int source; // a box
    const Value *value;
    int span;    // how many rows of boxes lower it ends
    bool is_far; // it is named in its box, and not drawn
} Arrow;

typedef struct {
    const Op *parameter;
    const Value *stored;       // placed as a rank holds it
    TensorTransfers transfers; // empty at all but its first user
} WeightRow;

typedef struct {
    const Op *op;       // NULL for an output
    const char *output; // its name
    Values results;     // those of a bias, if the box takes that in
    VEC(Arrow) arrows;  // that lead to it
    VEC(WeightRow) weights;
    Ops constants;
    int drawn_as;      // itself, or its counterpart in the first copy of a fold
    const char *block; // the path that its names are shown from, such as "h.0"; or ""
} Box;

// `copies` stretches of `length` boxes, of which the first is drawn.
typedef struct {
    int first, length, copies;
    const char *first_block, *last_block; // paths; NULL if all copies are calls of the same layers
} Fold;

typedef struct {
    const Flow *flow;
    VEC(Box) boxes;
    VEC(Fold) folds; // by their first boxes, and outer ones first
} Diagram;

Diagram diagram_create(const Flow *flow);
// Folds stretches of boxes that are equal in all but the indices of their layers.
void diagram_fold(Diagram *diagram);

typedef struct {
    const char *name, *meaning, *fill, *line;
} PlacementLook;

enum { PLACEMENT_LOOKS = 4 };
extern const PlacementLook PLACEMENT_LEGEND[PLACEMENT_LOOKS];

// `caption` may be NULL; otherwise it comes with a legend.
const char *diagram_dot(const Diagram *diagram, const char *caption);
