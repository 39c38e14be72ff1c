// 16-bit computation: matmuls and attention take rounded operands and give rounded results, but for
// the gradients of weights.
// Every sum, also one across ranks, is complete before it is rounded.
#include "passes/passes.h"

// A model of more parameters rounds its weights again for the backward pass, instead of holding them twice.
enum { MOST_WEIGHTS_HELD_TWICE = 1 << 29 };

typedef struct {
    const OpType *rounding;
    const Recipe *recipe;
    Map rounded; // by value and phase
    bool holds_weights_twice;
    // By the old graph's value id.
    bool *pending;         // a product that is still partial
    const bool *precise;   // something reads it unrounded
    const bool *passed_on; // a later product depends on it
    const bool *open;      // a product that takes its bias or its activation before it is rounded
} Rounder;

static bool is_cache(const Rounder *rounder, const Op *op) {
    return op->type == &op_put &&
           op_operand(op, 0)->producer->attributes.declaration->declared == rounder->recipe->precision;
}

// Weights that never change are loaded rounded, instead of being rounded in every run.
static bool is_loaded_rounded(const Rounder *rounder, const Op *op) {
    if (op->type != &op_parameter || !recipe_has_fixed_weights(rounder->recipe))
        return false;
    DType declared = op->attributes.declaration->declared;
    return declared == DTYPE_F32 || declared == rounder->recipe->precision;
}

static Value *round_once(Graph *graph, const Rounder *rounder, Value *x) {
    const Op *producer = x->producer;
    DType precision = rounder->recipe->precision;
    if (!is_loaded_rounded(rounder, producer))
        return EMIT(graph, rounder->rounding, ATTRIBUTES(0), x);
    if (producer->attributes.declaration->declared == precision)
        return x;
    Attributes attributes = producer->attributes;
    Declaration *narrow = duplicate(graph->context, attributes.declaration, 1, sizeof *narrow);
    narrow->declared = precision;
    attributes.declaration = narrow;
    return op_result(graph_add(graph, &op_parameter, 0, NULL, attributes));
}

static bool may_hold_weights_twice(const Graph *graph, const Recipe *recipe) {
    const Model *model = graph->model;
    int64_t *presets = NEW_ARRAY(graph->context, int64_t, model->dims.count);
    for (int i = 0; i < model->dims.count; i++)
        presets[i] = model->dims.items[i].preset;
    double weights = 0;
    VEC_EACH (parameter, &model->parameters)
        weights += size_estimate(shape_elements(model->sizes, &(*parameter)->shape), presets);
    return weights <= MOST_WEIGHTS_HELD_TWICE && !recipe->recomputes;
}

static void **rounded_form(const Graph *graph, Rounder *rounder, const Value *x) {
    bool is_renewed = x->producer->type == &op_parameter && !rounder->holds_weights_twice &&
                      !is_loaded_rounded(rounder, x->producer);
    intptr_t key[] = {(intptr_t)x, is_renewed ? graph->phase : PHASE_FORWARD};
    return map_slot(&rounder->rounded, key, sizeof key);
}

// A view is taken of the rounded value, so that all views of a value share one 16-bit copy.
static Value *rounded(Graph *graph, Rounder *rounder, Value *x) {
    const Op *producer = x->producer;
    if (producer->type == rounder->rounding || is_cache(rounder, producer))
        return x;
    if (producer->type->class != CLASS_VIEW) {
        void **known = rounded_form(graph, rounder, x);
        if (!*known)
            *known = round_once(graph, rounder, x);
        return *known;
    }
    Value *source = rounded(graph, rounder, op_operand(producer, 0));
    if (source == op_operand(producer, 0))
        return x;
    Values views = graph_add(graph, producer->type, 1, &source, producer->attributes)->results;
    return views.items[x->id - op_result(producer)->id];
}

// A fixed table is looked up in 16 bits too, so that one which a matmul shares is held once.
static bool looks_up_rounded(const Rounder *rounder, const Op *op) {
    if (op->type != &op_take || op->attributes.axis != 0 || op_shape(op, 0)->rank != 2)
        return false;
    const Op *table = op_operand(op, 0)->producer;
    while (table->type->class == CLASS_VIEW || table->type->from == PLACEMENT_SPLIT)
        table = op_operand(table, 0)->producer;
    return is_loaded_rounded(rounder, table);
}

static bool takes_rounded(const Rounder *rounder, const Op *op, int index) {
    if (looks_up_rounded(rounder, op))
        return index == 0;
    if (is_cache(rounder, op))
        return index == 2;
    return op_has(op, OP_PRODUCT) && op->type->takes_rounded(op, index);
}

static bool *find_precise(const Rounder *rounder, const Graph *graph) {
    bool *precise = NEW_ARRAY(graph->context, bool, graph->value_count);
    VEC_EACH (output, &graph->outputs)
        precise[output->value->id] = true;
    for (int i = graph->ops.count - 1; i >= 0; i--) {
        const Op *op = graph->ops.items[i];
        bool needs_all_bits = op->type->class != CLASS_VIEW;
        VEC_EACH (result, &op->results)
            needs_all_bits |= precise[(*result)->id];
        for (int slot = 0; slot < op->operands.count; slot++)
            precise[op_operand(op, slot)->id] |= needs_all_bits && !takes_rounded(rounder, op, slot);
    }
    return precise;
}

// In the backward pass that tells the gradient of an activation from that of a weight. A term of a sum across
// ranks does not count, and its placement need not show it.
static bool *find_passed_on(const Graph *graph) {
    bool *passed_on = NEW_ARRAY(graph->context, bool, graph->value_count);
    for (int i = graph->ops.count - 1; i >= 0; i--) {
        const Op *op = graph->ops.items[i];
        bool leads_on = op_has(op, OP_PRODUCT);
        VEC_EACH (result, &op->results)
            leads_on |=
                passed_on[(*result)->id] && !(op_communicates(op) && op->type->from == PLACEMENT_PARTIAL_SUM);
        VEC_EACH (operand, &op->operands)
            passed_on[(*operand)->id] |= leads_on;
    }
    return passed_on;
}

// Rounding a piece before it is gathered halves the bytes that travel.
static bool gathers_rounded(const Graph *graph, const Rounder *rounder, const Op *op) {
    return op->type->from == PLACEMENT_SPLIT && dtype_is_float(op_result(op)->dtype) &&
           !rounder->precise[op_result(op)->id] && model_rewrites(graph->model, REWRITE_MOVE);
}

static bool is_partial(const Value *value) {
    bool partial = false;
    for (MeshAxis axis = 0; axis < PLACEMENT_AXES; axis++)
        partial |= placement_is_partial(&value->placement[axis]);
    return partial;
}

static bool adds_bias(const Op *op) {
    return op->type == &op_add && op_operand(op, 1)->producer->type == &op_parameter &&
           op_shape(op, 1)->rank == 1;
}

// A product plus a bias, or its GELU, that is only ever read rounded is rounded once, at the end, and
// so a GPU's matmul can do it all. The places are the same where it does not.
static bool *find_open(const Rounder *rounder, const Graph *graph) {
    bool *open = NEW_ARRAY(graph->context, bool, graph->value_count);
    const int *uses = graph_count_uses(graph);
    VEC_EACH (op, &graph->ops) {
        const Value *last = op_result(*op), *value = last;
        if (rounder->precise[last->id])
            continue;
        if (value->producer->type == &op_gelu_tanh)
            value = op_operand(value->producer, 0);
        if (adds_bias(value->producer) && (value == last || uses[value->id] == 1))
            value = op_operand(value->producer, 0);
        if (value != last && value->producer->type == &op_matmul && uses[value->id] == 1)
            open[value->id] = true;
    }
    return open;
}

// Attention's gradients are rounded all or none, since one kernel writes several.
static bool gives_rounded_gradients(const Rounder *rounder, const Op *op) {
    bool rounds = op_has(op, OP_PRODUCT);
    VEC_EACH (result, &op->results)
        rounds &= rounder->passed_on[(*result)->id] && !is_partial(*result);
    return rounds;
}

static Values with_rounded(Graph *graph, Rounder *rounder, Values results, int count) {
    results.items = duplicate(graph->context, results.items, (size_t)results.count, sizeof(Value *));
    for (int i = 0; i < count; i++)
        results.items[i] = rounded(graph, rounder, results.items[i]);
    return results;
}

static Values rewrite(Graph *graph, const Op *op, Value **operands, void *state) {
    Rounder *rounder = state;
    for (int i = 0; i < op->operands.count; i++)
        if (takes_rounded(rounder, op, i) || gathers_rounded(graph, rounder, op) ||
            (i == 1 && adds_bias(op) && rounder->open[op_operand(op, 0)->id]))
            operands[i] = rounded(graph, rounder, operands[i]);
    Values results = graph_copy(graph, op, operands)->results;
    if (gathers_rounded(graph, rounder, op))
        *rounded_form(graph, rounder, results.items[0]) = results.items[0];
    if (op->phase == PHASE_BACKWARD)
        return gives_rounded_gradients(rounder, op) ? with_rounded(graph, rounder, results, results.count)
                                                    : results;
    bool is_product = op_has(op, OP_PRODUCT) ||
                      (op->type->from == PLACEMENT_PARTIAL_SUM && rounder->pending[op_operand(op, 0)->id]);
    if (!is_product || rounder->open[op_result(op)->id])
        return results;
    rounder->pending[op_result(op)->id] = is_partial(op_result(op));
    return rounder->pending[op_result(op)->id] ? results : with_rounded(graph, rounder, results, 1);
}

Graph *pass_round_products(Graph *graph, const Recipe *recipe) {
    if (recipe->precision == DTYPE_F32)
        return graph;
    Rounder rounder = {rounding_op(recipe->precision),
                       recipe,
                       {.context = graph->context},
                       may_hold_weights_twice(graph, recipe),
                       .pending = NEW_ARRAY(graph->context, bool, graph->value_count)};
    rounder.precise = find_precise(&rounder, graph);
    rounder.passed_on = find_passed_on(graph);
    rounder.open = find_open(&rounder, graph);
    return rewrite_graph(graph, graph->level, rewrite, &rounder);
}
