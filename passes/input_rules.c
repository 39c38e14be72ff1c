// What the rules of a model's inputs need to know of its graph, and the graph without its optional inputs.
#include "passes/passes.h"

#include "passes/decode/position_flow.h"

static Names outputs_reading(const Graph *graph, const Value *input) {
    Context *scratch = context_child(graph->context);
    bool *reads = NEW_ARRAY(scratch, bool, graph->value_count);
    reads[input->id] = true;
    VEC_EACH (op, &graph->ops) {
        bool any = false;
        VEC_EACH (operand, &(*op)->operands)
            any |= reads[(*operand)->id];
        VEC_EACH (result, &(*op)->results)
            reads[(*result)->id] |= any;
    }
    Names names = {0};
    VEC_EACH (output, &graph->outputs)
        if (reads[output->value->id])
            VEC_PUSH(graph->context, &names, output->name);
    context_destroy(scratch);
    return names;
}

// The input whose elements the value has, or NULL.
static const Declaration *input_behind(const Value *value) {
    const Op *op = value->producer;
    while (op_has(op, OP_KEEPS_VALUES))
        op = op_operand(op, 0)->producer;
    return op->type == &op_input ? op->attributes.declaration : NULL;
}

static bool attends_causally(const Graph *graph, const AxisFlow *flow) {
    for (int i = 0; i < graph->ops.count && graph->ops.items[i] != flow->mixer; i++)
        if (graph->ops.items[i]->type == &op_attention && flow_counts_positions(flow, graph->ops.items[i]))
            return true;
    return false;
}

// A loss is on the next ids if each position of its logits is still in its place. A model that shifts its ids
// or its targets itself is not of that kind.
static void find_next_ids(const Graph *graph, const Value *ids, const AxisFlow *flow) {
    VEC_EACH (entry, &graph->ops) {
        const Op *op = *entry;
        const Declaration *targets = op->type == &op_cross_entropy ? input_behind(op_operand(op, 1)) : NULL;
        if (targets && targets != input_behind(ids) && shape_equal(&targets->shape, &ids->shape) &&
            flow->tracks[op_operand(op, 0)->id].axis != NO_AXIS) {
            VEC_PUSH(
                graph->context, &graph->model->input_rules,
                (InputRule){RULE_NEXT_IDS, targets->name, INPUT_IDS, .number = op->attributes.loss.ignored});
            return;
        }
    }
}

// Any input but ids and targets might be a mask or positions under another name.
static bool takes_only_ids(const Graph *graph) {
    int others = graph->model->inputs.count - 1;
    VEC_EACH (rule, &graph->model->input_rules)
        others -= rule->kind == RULE_NEXT_IDS;
    return others == 0;
}

void complete_input_rules(const Graph *graph) {
    VEC_EACH (rule, &graph->model->input_rules)
        if (rule->kind == RULE_OPTIONAL || rule_other_name(rule))
            rule->outputs = outputs_reading(graph, find_input(graph, rule->name));
    const Value *ids = find_input(graph, INPUT_IDS);
    if (!ids || dtype_is_float(ids->dtype) || ids->shape.rank == 0)
        return;
    AxisFlow flow = follow_axis(graph, ids, last_axis(ids), true);
    if (!attends_causally(graph, &flow))
        return;
    find_next_ids(graph, ids, &flow);
    if (takes_only_ids(graph))
        VEC_PUSH(graph->context, &graph->model->input_rules, UNPADDED_RULE);
}

// NULL unless generation leaves the input at its default.
static const InputRule *default_of(const Graph *graph, const Declaration *input) {
    if (!input || strcmp(input->name, INPUT_IDS) == 0)
        return NULL;
    const InputRule *rule = find_input_rule(&graph->model->input_rules, input->name);
    return rule_gives_values(rule) ? rule : NULL;
}

// The ids in the new graph. A default may need them before the source declares them.
static Value *copy_ids(Graph *graph, const Value *old) {
    Value *ids = find_input(graph, INPUT_IDS);
    return ids ? ids : op_result(graph_copy(graph, old->producer, NULL));
}

// Values that are computed from the ids are placed and cached as those are.
static Value *build_default(Graph *graph, const InputRule *rule, const Declaration *input, Value *ids) {
    Value *like = ids;
    if (!shape_equal(&ids->shape, &input->shape))
        like = build_broadcast(graph, INTEGER(0), input->shape);
    if (rule_gives_positions(rule))
        return build_positions(graph, like);
    bool is_one = rule->kind == RULE_ONES;
    Value *value = dtype_is_float(input->declared) ? NUMBER(is_one) : INTEGER(is_one);
    return build_select(graph, like, INTEGER(0), value, value);
}

static Values assume_default(Graph *graph, const Op *op, Value **operands, void *ids) {
    if (op_result(op) == ids)
        return values_of(graph, copy_ids(graph, ids));
    bool is_masked = op->type == &op_attention && op->operands.count > ATTENTION_MASK;
    const InputRule *mask =
        is_masked ? default_of(graph, input_behind(op_operand(op, ATTENTION_MASK))) : NULL;
    if (mask && mask->kind == RULE_ONES)
        return graph_add(graph, op->type, ATTENTION_MASK, operands, op->attributes)->results;
    const InputRule *rule = op->type == &op_input ? default_of(graph, op->attributes.declaration) : NULL;
    return rule ? values_of(graph,
                            build_default(graph, rule, op->attributes.declaration, copy_ids(graph, ids)))
                : graph_copy(graph, op, operands)->results;
}

Graph *pass_assume_defaults(const Graph *graph) {
    Graph *plain = rewrite_graph(graph, LEVEL_LOGICAL, assume_default, find_input(graph, INPUT_IDS));
    plain->model->input_rules = (InputRules){0};
    return plain;
}
