#include "codegen/listing.h"

#include "ir/ops.h"

Listing list_graph(const Graph *graph) {
    Listing listing = {0};
    VEC_EACH (entry, &graph->ops) {
        const Op *op = *entry;
        bool spans_ranks = op->type->class == CLASS_COLLECTIVE || op->attributes.split;
        if (op->type->class != CLASS_STORED && op->type->class != CLASS_GENERATED)
            VEC_PUSH(
                graph->context, &listing,
                (ListedOp){op->type->name, op->layer, spans_ranks ? (int)op->attributes.mesh_axis : NO_AXIS});
    }
    return listing;
}

Listing list_steps(Context *context, const Executable *executable) {
    Listing listing = {0};
    VEC_EACH (step, &executable->steps) {
        bool local = !step_is_collective(step);
        VEC_PUSH(
            context, &listing,
            (ListedOp){step_type(executable, step), step->layer, local ? NO_AXIS : (int)step->mesh_axis});
    }
    return listing;
}
