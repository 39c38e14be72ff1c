#include "ir/op.h"

static void print_placements(Text *text, const Placement *placements) {
    for (MeshAxis axis = 0; axis < PLACEMENT_AXES; axis++)
        if (placements[axis].kind != PLACEMENT_REPLICATED)
            text_printf(text, " %s=%s", mesh_axis_name(axis),
                        placement_text(text->context, &placements[axis]));
}

static void print_op(Text *text, const Op *op) {
    VEC_EACH (result, &op->results) {
        text_printf(text, "%s%%%d: %s", result == op->results.items ? "" : ", ", (*result)->id,
                    value_text(text->context, *result));
        print_placements(text, (*result)->placement);
    }
    text_printf(text, " = %s(", op->type->name);
    for (int i = 0; i < op->operands.count; i++)
        text_printf(text, "%s%%%d", i ? ", " : "", op_operand(op, i)->id);
    Text attributes = {.context = text->context};
    if (op->type->describe)
        op->type->describe(&attributes, op);
    text_printf(text, "%s%s)", op->operands.count && attributes.length ? "; " : "", text_string(&attributes));
    if (op->layer[0] && op->operands.count)
        text_printf(text, "  # %s", op->layer);
    text_add(text, "\n");
}

void graph_print(Text *text, const Graph *graph) {
    text_printf(text, "mesh %s\n", mesh_text(text->context, graph->model->mesh, "", "=", " "));
    VEC_EACH (op, &graph->ops)
        print_op(text, *op);
    VEC_EACH (output, &graph->outputs) {
        text_printf(text, "%s %s = %%%d", output->guard ? "check" : "output", output->name,
                    output->value->id);
        print_placements(text, output->placement);
        text_add(text, "\n");
    }
}
