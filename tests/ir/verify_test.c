// Takes a collective out of a right graph, as the classic tensor-parallel faults do.
#include "frontend/frontend.h"
#include "passes/passes.h"
#include "tests/harness.h"

#define ROW_LAYER                                                                                          \
    "input x: f32[4, 6] split(-1)\nlayer fc = linear(6, 6, bias = false)\nparam b: f32[6]\nshard \"fc\": " \
    "row\n"
#define COLUMN_LAYER "input x: f32[4, 6]\nlayer fc = linear(6, 6)\nshard \"fc\": column\n"

static Graph *sharded(const char *text) {
    const Source *source = source_create(test_context, "test.sg", (Bytes){text, strlen(text)});
    Graph *graph = frontend_elaborate(test_context, source, NULL, &(Defines){0});
    graph->model->mesh.tp = 2;
    return sharded_graph(graph, &(Names){0});
}

static Op *first_of(const Graph *graph, const OpType *type) {
    VEC_EACH (op, &graph->ops)
        if ((*op)->type == type)
            return *op;
    throw_error(test_context, "the graph has no %s", type->name);
}

static void bypass(Graph *graph, const Op *skipped) {
    VEC_EACH (op, &graph->ops)
        VEC_EACH (operand, &(*op)->operands)
            if (*operand == op_result(skipped))
                *operand = op_operand(skipped, 0);
    VEC_EACH (output, &graph->outputs)
        if (output->value == op_result(skipped))
            output->value = op_operand(skipped, 0);
}

static void verify(Context *context, void *graph) {
    (void)context;
    graph_verify(graph, "the test");
}

static const struct {
    const char *source;
    const OpType *skipped;
    const char *rule;
} FAULTS[] = {
    {ROW_LAYER "y = relu(fc(x))\noutput y", &op_c_allreduce_sum, "only a linear op reads a partial value"},
    {ROW_LAYER "y = fc(x) + b\noutput y", &op_c_allreduce_sum, "a partial sum is added only to partial sums"},
    {ROW_LAYER "y = fc(x)\noutput y", &op_c_allreduce_sum, "an output is complete"},
    {"input x: f32[4, 6] split(-1)\ny = -max(x)\noutput y", &op_c_allreduce_max,
     "a partial sum is added only"},
    {COLUMN_LAYER "y = fc(x)\noutput y", &op_c_identity, "a replicated float is fanned out"},
    {COLUMN_LAYER "y = softmax(fc(x))\noutput y", &op_c_concat, "results follow from operands"},
    {COLUMN_LAYER "y = fc(x)\noutput y", &op_c_concat, "placed as it says"},
};

TEST(a_missing_collective_is_a_type_error) {
    Graph *graph = sharded(FAULTS[_i].source);
    bypass(graph, first_of(graph, FAULTS[_i].skipped));
    const char *message = thrown_by(verify, graph);
    assert_contains(message, FAULTS[_i].rule);
    assert_contains(message, "test.sg:");
}

TEST(reducing_what_is_not_partial_is_a_type_error) {
    Graph *graph = sharded(ROW_LAYER "y = fc(x)\noutput y");
    graph_add(graph, &op_c_allreduce_sum, 1, &graph->outputs.items[0].value, ATTRIBUTES(0));
    assert_contains(thrown_by(verify, graph), "a collective converts its own placements");
}

TEST(different_cuts_of_equal_size_do_not_meet) {
    Graph *graph = sharded("input x: f32[8] split(0)\ninput z: f32[8] split(0)\ny = x + z\noutput y");
    Cut halves = cut_by_elements(graph_size(graph, 4));
    VEC_PUSH(test_context, &halves, halves.items[0]);
    op_operand(first_of(graph, &op_add), 1)->placement[MESH_TP].cut = halves;
    assert_contains(thrown_by(verify, graph), "operands are split alike");
}

TEST(a_use_before_its_definition_is_an_error) {
    Graph *graph = sharded("input x: f32[2]\ny = exp(x)\noutput y");
    Op *first = graph->ops.items[0];
    graph->ops.items[0] = graph->ops.items[1];
    graph->ops.items[1] = first;
    assert_contains(thrown_by(verify, graph), "defined before they are used");
}

void add_tests(TCase *tests) {
    tcase_add_loop_test(tests, a_missing_collective_is_a_type_error, 0, COUNT_OF(FAULTS));
    tcase_add_test(tests, reducing_what_is_not_partial_is_a_type_error);
    tcase_add_test(tests, different_cuts_of_equal_size_do_not_meet);
    tcase_add_test(tests, a_use_before_its_definition_is_an_error);
}
