#include "report/pictures/diagram.h"

#include <sys/param.h>

// Longer arrows are hard to follow, and a few dozen of them cost Graphviz minutes.
enum { LONGEST_SPAN = 24 };

typedef struct {
    Diagram diagram;
    int *box_of;    // by value id
    bool *is_shown; // by origin: the transfers of a weight
} DiagramBuilder;

// ZeRO's stages 1 and 2 derive the step from pieces, but store whole weights.
static const Value *as_stored(const Flow *flow, const Value *parameter) {
    if (flow->graph->model->strategy.zero == 3)
        return parameter;
    Value *whole = duplicate(flow->context, parameter, 1, sizeof *parameter);
    whole->shape = placements_shape_before(parameter->placement, MESH_DP, parameter->shape);
    whole->placement[MESH_DP] = (Placement){0};
    return whole;
}

static WeightRow weight_row(const DiagramBuilder *builder, const Value *value) {
    const Flow *flow = builder->diagram.flow;
    WeightRow row = {.parameter = weight_behind(value)};
    row.stored = as_stored(flow, op_result(row.parameter));
    for (const Op *op = value->producer; op && !builder->is_shown[op->origin];
         op = op->operands.count ? op_operand(op, 0)->producer : NULL) {
        builder->is_shown[op->origin] = true;
        VEC_EACH (transfer, &flow->caused[op->origin])
            VEC_PUSH(flow->context, &row.transfers, *transfer);
    }
    return row;
}

static void take_operand(const DiagramBuilder *builder, Box *box, const Value *value) {
    const Flow *flow = builder->diagram.flow;
    while (flow_is_idle(flow, value->producer))
        value = op_operand(value->producer, 0);
    if (weight_behind(value))
        VEC_PUSH(flow->context, &box->weights, weight_row(builder, value));
    else if (value->producer->type->class == CLASS_GENERATED)
        VEC_PUSH(flow->context, &box->constants, value->producer);
    else
        VEC_PUSH(flow->context, &box->arrows, (Arrow){builder->box_of[value->id], .value = value});
}

static Box *add_box(Diagram *diagram, const Op *op) {
    VEC_PUSH(diagram->flow->context, &diagram->boxes,
             (Box){op, .drawn_as = diagram->boxes.count, .block = ""});
    return &diagram->boxes.items[diagram->boxes.count - 1];
}

static bool adds_own_bias(const Flow *flow, const Op *op) {
    if (op->type != &op_add || !map_get(&flow->layers, op->layer) || !weight_behind(op_operand(op, 1)))
        return false;
    const Op *product = op_operand(op, 0)->producer;
    return op_has(product, OP_PRODUCT) && strcmp(product->layer, op->layer) == 0;
}

// Weights have been left out before this is asked.
static bool is_unread_input(const Flow *flow, const Op *op) {
    int id = op_result(op)->id;
    return op->type->class == CLASS_STORED && flow->users[id].count == 0 && !flow->outputs[id];
}

static void add_op(DiagramBuilder *builder, const Op *op) {
    Diagram *diagram = &builder->diagram;
    const Flow *flow = diagram->flow;
    if (weight_behind(op_result(op)) || op->type->class == CLASS_GENERATED || flow_is_idle(flow, op) ||
        is_unread_input(flow, op))
        return;
    bool joins = adds_own_bias(flow, op);
    Box *box = joins ? &diagram->boxes.items[builder->box_of[op_operand(op, 0)->id]] : add_box(diagram, op);
    for (int i = joins; i < op->operands.count; i++)
        take_operand(builder, box, op_operand(op, i));
    box->results = op->results;
    VEC_EACH (result, &op->results)
        builder->box_of[(*result)->id] = (int)(box - diagram->boxes.items);
}

// A box's first arrow is always drawn, which keeps an input beside its first user.
static void measure_arrows(const Diagram *diagram) {
    const Box *boxes = diagram->boxes.items;
    int *row = NEW_ARRAY(diagram->flow->context, int, diagram->boxes.count);
    bool *has_arrow = NEW_ARRAY(diagram->flow->context, bool, diagram->boxes.count);
    for (int i = 0; i < diagram->boxes.count; i++) {
        if (boxes[i].drawn_as != i)
            continue;
        VEC_EACH (arrow, &boxes[i].arrows)
            row[i] = MAX(row[i], row[boxes[arrow->source].drawn_as] + 1);
        VEC_EACH (arrow, &boxes[i].arrows) {
            int source = boxes[arrow->source].drawn_as;
            arrow->span = row[i] - row[source];
            arrow->is_far = arrow->span > LONGEST_SPAN && has_arrow[source];
            has_arrow[source] = true;
        }
    }
}

Diagram diagram_create(const Flow *flow) {
    const Graph *graph = flow->graph;
    DiagramBuilder builder = {{.flow = flow},
                              NEW_ARRAY(flow->context, int, graph->value_count),
                              NEW_ARRAY(flow->context, bool, graph->ops.count + 1)};
    VEC_EACH (op, &graph->ops)
        add_op(&builder, *op);
    VEC_EACH (output, &graph->outputs) {
        if (output->guard)
            continue;
        Box *box = add_box(&builder.diagram, NULL);
        box->output = output->name;
        VEC_PUSH(flow->context, &box->results, output->value);
        take_operand(&builder, box, output->value);
    }
    diagram_fold(&builder.diagram);
    measure_arrows(&builder.diagram);
    return builder.diagram;
}
