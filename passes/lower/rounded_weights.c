// Keeps a 16-bit copy of each weight that training reads rounded. The update writes it along with the weight,
// so no step spends a pass on rounding. It works on all routines at once, since one may read a copy that
// another must keep up to date.
#include "passes/passes.h"

typedef struct {
    Context *context;
    DType precision;
    Map copies; // the declaration of each, by that of its weight
    int count;
} Copier;

static const Declaration *declaration_of_copy(const Copier *copier, const Op *weight) {
    return weight->type == &op_parameter
               ? map_find(&copier->copies, &weight->attributes.declaration, sizeof(Declaration *))
               : NULL;
}

static void find_rounded_weights(Copier *copier, const Graph *graph) {
    VEC_EACH (op, &graph->ops) {
        const Op *weight =
            (*op)->type == rounding_op(copier->precision) ? op_operand(*op, 0)->producer : NULL;
        if (!weight || weight->type != &op_parameter || declaration_of_copy(copier, weight))
            continue;
        Declaration *copy = duplicate(copier->context, weight->attributes.declaration, 1, sizeof *copy);
        copy->declared = copier->precision;
        *map_slot(&copier->copies, &weight->attributes.declaration, sizeof(Declaration *)) = copy;
        copier->count++;
    }
}

static Value *build_copy(Graph *graph, const Copier *copier, const Op *weight) {
    Attributes attributes = weight->attributes;
    attributes.declaration = declaration_of_copy(copier, weight);
    attributes.stored.state = STATE_ROUNDED;
    return op_result(graph_add(graph, &op_parameter, 0, NULL, attributes));
}

static void assign_copy(Graph *graph, const Copier *copier, Value *copy, Value *value) {
    Value *rounded = EMIT(graph, rounding_op(copier->precision), ATTRIBUTES(0), value);
    graph_add(graph, &op_assign, 2, (Value *[]){copy, rounded}, ATTRIBUTES(0));
}

typedef struct {
    const Copier *copier;
    Value **copies; // by the id of the weight in the old graph
} SectionCopier;

static Values rewrite(Graph *graph, const Op *op, Value **operands, void *state) {
    const SectionCopier *section = state;
    const Copier *copier = section->copier;
    Value *copy = op->operands.count ? section->copies[op_operand(op, 0)->id] : NULL;
    if (copy && op->type == rounding_op(copier->precision))
        return values_of(graph, copy);
    Values results = graph_copy(graph, op, operands)->results;
    if (copy && op->type == &op_assign)
        assign_copy(graph, copier, copy, results.items[0]);
    if (declaration_of_copy(copier, op))
        section->copies[op_result(op)->id] = build_copy(graph, copier, op);
    return results;
}

// Any section has all parameters, in the order that their ports are to have.
static Section first_rounding(const Copier *copier, const Graph *section) {
    Graph *graph = graph_create(section->model, section->level);
    VEC_EACH (weight, &section->ops) {
        if ((*weight)->type != &op_parameter)
            continue;
        graph_locate_beside(graph, *weight);
        Value *value = op_result(graph_copy(graph, *weight, NULL));
        if (declaration_of_copy(copier, *weight))
            assign_copy(graph, copier, build_copy(graph, copier, *weight), value);
    }
    return (Section){ROUTINE_START, .graph = graph};
}

void keep_weights_rounded(Sections *sections, DType precision) {
    const Model *model = sections->items[0].graph->model;
    Copier copier = {model->context, precision, .copies = {.context = model->context}};
    VEC_EACH (section, sections)
        find_rounded_weights(&copier, section->graph);
    if (!copier.count)
        return;
    Sections rewritten = {0};
    VEC_PUSH(model->context, &rewritten, first_rounding(&copier, sections->items[0].graph));
    VEC_EACH (section, sections) {
        Graph *old = section->graph;
        section->graph =
            rewrite_graph(old, old->level, rewrite,
                          &(SectionCopier){&copier, NEW_ARRAY(old->context, Value *, old->value_count)});
        graph_verify(section->graph, "keeping weights rounded");
        graph_release(old);
        VEC_PUSH(model->context, &rewritten, *section);
    }
    *sections = rewritten;
}
