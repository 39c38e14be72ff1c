// The forward graph, with what each of its ops makes rank 0 send in the compiled program.
#ifndef SHARDC_REPORT_PICTURES_FLOW_H
#define SHARDC_REPORT_PICTURES_FLOW_H

#include "ops/ops.h"
#include "report/plan_report.h"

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

#endif
