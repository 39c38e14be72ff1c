// Evaluating expressions.
#include "frontend/elaborator.h"

#include <inttypes.h>

Datum evaluate_list(Elaborator *elaborator, const Nodes *nodes) {
    Datum *items = NEW_ARRAY(elaborator->scratch, Datum, nodes->count);
    for (int i = 0; i < nodes->count; i++)
        items[i] = evaluate(elaborator, nodes->items[i]);
    return datum_list(items, nodes->count);
}

static int64_t as_count(Elaborator *elaborator, Argument argument) {
    argument.datum = datum_counted(argument.datum);
    return as_integer(elaborator, &argument, 0);
}

int64_t evaluate_count(Elaborator *elaborator, const Node *node, const char *role) {
    return as_count(elaborator, evaluate_as(elaborator, node, role));
}

static Datum evaluate_chain(Elaborator *elaborator, const Node *chain) {
    Datum result = evaluate(elaborator, chain->head);
    VEC_EACH (item, &chain->items) {
        const Node *operation = *item;
        result = operate(elaborator, operation->at, operation->sign, result,
                         evaluate(elaborator, operation->head));
    }
    return result;
}

static void check_index(Elaborator *elaborator, Position at, Datum indexed, int64_t index, int64_t count) {
    if (index < -count || index >= count)
        FAIL(elaborator, at, "index %" PRId64 " is out of range for %s", index,
             datum_text(elaborator->scratch, indexed));
}

// One slice of the first axis. Not inlined, to keep shapes out of the recursion's frames.
__attribute__((noinline)) static Value *slice_tensor(Elaborator *elaborator, Value *tensor,
                                                     const Argument *position) {
    Graph *graph = elaborator->graph;
    int64_t index = as_integer(elaborator, position, 0);
    Size length = tensor->shape.sizes[build_axis(graph, &tensor->shape, 0)], one = graph_size(graph, 1);
    check_index(elaborator, position->at, datum_tensor(tensor), index,
                size_is_constant(length) ? size_value(length) : MAX_ELEMENTS);
    Size before = index < 0 ? size_add(length, graph_size(graph, index)) : graph_size(graph, index);
    Size after = size_subtract(size_subtract(length, before), one);
    Sizes sizes = {0};
    if (!size_is(before, 0))
        VEC_PUSH(elaborator->context, &sizes, before);
    int wanted = sizes.count;
    VEC_PUSH(elaborator->context, &sizes, one);
    if (!size_is(after, 0))
        VEC_PUSH(elaborator->context, &sizes, after);
    return build_reshape(graph, build_split(graph, tensor, sizes, 0).items[wanted],
                         shape_without(tensor->shape, 0));
}

static Datum evaluate_index(Elaborator *elaborator, const Node *node) {
    Datum indexed = evaluate(elaborator, node->head);
    Argument position = evaluate_as(elaborator, node->items.items[0], "an index");
    if (indexed.kind == DATUM_TENSOR) {
        spend(elaborator, node->at, HEAVY_STEPS);
        locate(elaborator, node->at);
        if (position.datum.kind == DATUM_TENSOR && indexed.tensor->shape.rank == 2)
            return datum_tensor(
                build_embedding(elaborator->graph, position.datum.tensor, indexed.tensor, -1));
        return datum_tensor(slice_tensor(elaborator, indexed.tensor, &position));
    }
    if (indexed.kind != DATUM_LIST)
        FAIL(elaborator, node->at, "cannot index %s", datum_text(elaborator->scratch, indexed));
    int64_t index = as_count(elaborator, position);
    check_index(elaborator, position.at, indexed, index, indexed.count);
    return indexed.items[index < 0 ? index + indexed.count : index];
}

static Datum evaluate_call(Elaborator *elaborator, const Node *call) {
    Datum callee = evaluate(elaborator, call->head);
    if (callee.kind == DATUM_FUNCTION) {
        const Builtin *function = callee.builtin;
        const Argument *arguments = bind_arguments(elaborator, call, function->name, function->formals);
        locate(elaborator, call->at);
        return apply_function(elaborator, function, arguments);
    }
    if (callee.kind == DATUM_LAYER)
        return (callee.layer->module ? call_module : call_layer)(elaborator, callee.layer, call);
    const char *advice = "";
    if (callee.kind == DATUM_LAYER_TYPE || callee.kind == DATUM_MODULE)
        advice = " here; declare 'layer name = ...' with it, then call that name";
    else if (callee.kind == DATUM_LIST)
        advice = "; choose one with [index]";
    FAIL(elaborator, call->at, "cannot call %s%s", datum_text(elaborator->scratch, callee), advice);
}

static Datum evaluate_nested(Elaborator *elaborator, const Node *node) {
    switch (node->kind) {
    case NODE_INTEGER:
        return datum_integer(node->integer);
    case NODE_FLOAT:
        return datum_float(node->number);
    case NODE_BOOLEAN:
        return (Datum){DATUM_BOOLEAN, .integer = node->integer};
    case NODE_TEXT:
        return (Datum){DATUM_TEXT, .text = node->text};
    case NODE_NAME:
        return look_up(elaborator, node->symbol, node->at);
    case NODE_LIST:
        return evaluate_list(elaborator, &node->items);
    case NODE_NEGATION:
        return negate(elaborator, node->at, evaluate(elaborator, node->head));
    case NODE_CHAIN:
        return evaluate_chain(elaborator, node);
    case NODE_INDEX:
        return evaluate_index(elaborator, node);
    default:
        return evaluate_call(elaborator, node);
    }
}

Datum evaluate(Elaborator *elaborator, const Node *node) {
    nest(elaborator, node->at);
    Datum datum = evaluate_nested(elaborator, node);
    elaborator->nesting--;
    return datum;
}
