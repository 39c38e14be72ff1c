// Each rule, by the IR with and without it. The property test checks the values.
#include "api/internal.h"
#include "passes/passes.h"
#include "tests/models/run.h"

#define TEXT(...) format_string(test_context, __VA_ARGS__)

// Ops with their operands' shapes, where they communicate. Only those, unless `all`.
static const char *outline(const Graph *graph, bool all) {
    Text text = {.context = test_context};
    VEC_EACH (entry, &graph->ops) {
        const Op *op = *entry;
        bool communicates = op_communicates(op);
        if (op->type->class == CLASS_STORED || op->type->class == CLASS_GENERATED || !(all || communicates))
            continue;
        const char *name = op->type->name;
        text_printf(&text, "%s%s", text.length ? " " : "",
                    name + (starts_with(name, "elementwise_") ? 12 : 0));
        for (int i = 0; communicates && i < op->operands.count; i++)
            text_add(&text, shape_text(test_context, op_shape(op, i)));
    }
    return text_string(&text);
}

static const char *typed_ir(const char *source, const char *options) {
    shardc_model *model = open_text(source, options);
    return outline(derived_graph(model->loaded->logical, &model->loaded->settings.recipe, &(Names){0}), true);
}

static const Graph *primitives(const char *source, const char *options) {
    const LoadedModel *model = open_text(source, options)->loaded;
    const Settings *settings = &model->settings;
    return recipe_sections(model->logical, model->sharded, &settings->recipe, &settings->fetch)
        .items[0]
        .graph;
}

#define X "input x: f32[2, 4, 6]\n"
#define SPLIT_X "input x: f32[2, 4, 6] split(-1)\n"
#define LAYER(name, style) "layer " name " = linear(6, 6)\nshard \"" name "\": " style "\n"
#define BARE(name, style) "layer " name " = linear(6, 6, bias = false)\nshard \"" name "\": " style "\n"
#define SPLIT_Y "\noutput y split(-1)"
#define Y "\noutput y"

static const struct {
    const char *rule, *options, *source, *before, *after; // no `after` if the rule must not apply
} TYPED[] = {
    {"cancel", "", "input x: f32[3, 5, 6] split(-1)\ny = reshape(reshape(x, [90]), [3, 5, 6])" SPLIT_Y,
     "c_concat[3, 5, 3] reshape2 reshape2 c_split", ""},
    {"cancel", "",
     "input x: f32[3, 5, 6] split(-1)\ny = reshape(reshape(x, [90]), [3, 5, 6])\noutput y split(0)",
     "c_concat[3, 5, 3] reshape2 reshape2 c_split", NULL},
    {"cancel", "sequence-parallel", SPLIT_X BARE("a", "row") BARE("b", "column") "y = b(a(x))" SPLIT_Y,
     "matmul c_reducescatter[2, 4, 6] c_allgather[2, 2, 6] matmul",
     "matmul c_allreduce_sum[2, 4, 6] c_identity matmul"},
    {"scatter", "", SPLIT_X BARE("a", "row") "y = a(x)" SPLIT_Y, "matmul c_allreduce_sum[2, 4, 6] c_split",
     "matmul c_reducescatter[2, 4, 6]"},
    {"scatter", "", SPLIT_X LAYER("a", "row") BARE("b", "row") "y = b(relu(a(x)))" Y,
     "matmul c_allreduce_sum[2, 4, 6] add relu c_split matmul c_allreduce_sum[2, 4, 6]",
     "matmul c_reducescatter[2, 4, 6] c_split add relu matmul c_allreduce_sum[2, 4, 6]"},
    {"scatter", "", SPLIT_X BARE("a", "row") "y = a(x)\nz = exp(y)\noutput z" SPLIT_Y,
     "matmul c_allreduce_sum[2, 4, 6] exp c_split", NULL},
    {"sum", "", SPLIT_X LAYER("a", "row") LAYER("b", "row") "y = 1 + dropout(a(x), 0.5) - b(x)" Y,
     "matmul c_allreduce_sum[2, 4, 6] add dropout add matmul c_allreduce_sum[2, 4, 6] add sub",
     "matmul matmul negate add c_allreduce_sum[2, 4, 6] add sub add"},
    {"sum", "training", SPLIT_X BARE("a", "row") BARE("b", "row") "y = dropout(a(x), 0.5) + b(x)" Y,
     "matmul c_allreduce_sum[2, 4, 6] dropout matmul c_allreduce_sum[2, 4, 6] add", NULL},
    {"sum", "sequence-parallel",
     SPLIT_X BARE("a", "row") BARE("b", "row") "y = a(x) + b(x)\noutput y split(1)",
     "matmul c_reducescatter[2, 4, 6] matmul c_reducescatter[2, 4, 6] add",
     "matmul matmul add c_reducescatter[2, 4, 6]"},
    {"move", "", SPLIT_X LAYER("a", "row") "y = sum(a(x), axis = 1)" Y,
     "matmul c_allreduce_sum[2, 4, 6] add reduce_sum",
     "matmul reduce_sum c_allreduce_sum[2, 6] broadcast reduce_sum add"},
    {"move", "", SPLIT_X BARE("a", "row") "y = sum(relu(a(x)))" Y,
     "matmul c_allreduce_sum[2, 4, 6] relu reduce_sum", NULL},
};

TEST(a_typed_rule_has_this_effect) {
    const char *options = TEXT("tp=2 %s", TYPED[_i].options), *source = TYPED[_i].source;
    ck_assert_str_eq(typed_ir(source, TEXT("%s no-rewrite=%s", options, TYPED[_i].rule)), TYPED[_i].before);
    ck_assert_str_eq(typed_ir(source, options), TYPED[_i].after ? TYPED[_i].after : TYPED[_i].before);
}

#define LOSS                                                                                        \
    "input logits: f32[4, 6] split(-1)\ninput targets: i64[4]\ny = cross_entropy(logits, targets, " \
    "label_smoothing = 0.1)" Y
// Its weights take 0.25 MiB each, and so does the least bucket.
#define DEEP "input x: f32[2, 256]\nlayer fc[3] = linear(256, 256)\nfor i in 0..3 { x = fc[i](x) }\ny = x" Y

static const struct {
    const char *rule, *options, *source, *before, *after;
} PRIMITIVE[] = {
    {"merge", "tp=2", LOSS,
     "c_allreduce_max[4, 1] c_allreduce_sum[4, 1] c_allreduce_sum[4, 1] c_allreduce_sum[4, 1]",
     "c_allreduce_max[4, 1] c_allreduce_sum[4, 1][4, 1][4, 1]"},
    {"merge", "tp=2", SPLIT_X "y = sum(exp(x - sum(x)))" Y, "c_allreduce_sum[] c_allreduce_sum[]", NULL},
    {"merge", "tp=2", "input x: f32[2, 65536] split(0)\ny = sum(x, 0) * sum(x * x, 0)" Y,
     "c_allreduce_sum[65536] c_allreduce_sum[65536]", NULL},
    {"bucket", "dp=2 grad=y", DEEP,
     "c_allreduce_sum[256] c_allreduce_sum[256, 256] c_allreduce_sum[256] c_allreduce_sum[256, 256] "
     "c_allreduce_sum[256] c_allreduce_sum[256, 256]",
     "c_allreduce_sum[256][256, 256] c_allreduce_sum[256][256, 256] c_allreduce_sum[256][256, 256]"},
    {"bucket", "dp=2 zero=3 grad=y fetch=grad.fc.weight,grad.fc.bias",
     X "layer fc = linear(6, 6)\ny = fc(x)" Y, "c_reducescatter[6] c_reducescatter[6, 6]",
     "c_reducescatter[6][6, 6]"},
};

TEST(a_rule_for_primitives_has_this_effect) {
    const char *options = PRIMITIVE[_i].options, *source = PRIMITIVE[_i].source;
    ck_assert_str_eq(
        outline(primitives(source, TEXT("%s no-rewrite=%s", options, PRIMITIVE[_i].rule)), false),
        PRIMITIVE[_i].before);
    ck_assert_str_eq(outline(primitives(source, options), false),
                     PRIMITIVE[_i].after ? PRIMITIVE[_i].after : PRIMITIVE[_i].before);
}

TEST(a_value_is_rounded_before_it_is_gathered) {
    const char *source = SPLIT_X BARE("a", "replicate") "y = a(x)" Y;
    ck_assert_str_eq(outline(primitives(source, "tp=2 dtype=bf16 no-rewrite=move"), true),
                     "c_concat[2, 4, 3] round_bf16 matmul round_bf16");
    ck_assert_str_eq(outline(primitives(source, "tp=2 dtype=bf16"), true),
                     "round_bf16 c_concat[2, 4, 3] matmul round_bf16");
    const Executable *program = model_executable(open_text(source, "tp=2 dtype=bf16")->loaded, TARGET_CUDA);
    ck_assert(program->steps.items[1].kind == STEP_ALLGATHER && program->steps.items[1].dtype == DTYPE_BF16);
    assert_contains(
        outline(primitives(SPLIT_X BARE("a", "replicate") "y = a(x) + softmax(x)" Y, "tp=2 dtype=bf16"),
                true),
        "c_concat[2, 4, 3] round_bf16 matmul");
}

TEST(a_parallel_residual_has_one_all_reduce_each_way) {
    const char *source = X LAYER("a", "column") LAYER("b", "row") LAYER("c", "column")
        LAYER("d", "row") "y = tanh(x + b(relu(a(x))) + d(gelu(c(x))))" Y;
    ck_assert_str_eq(ops_of(open_text(source, "tp=2"), "shard", "c_"),
                     "c_identity c_allreduce_sum c_allreduce_sum");
    ck_assert_str_eq(ops_of(open_text(source, "tp=2 grad=y"), "final", "c_"),
                     "c_allreduce_sum c_allreduce_sum");
}

void add_tests(TCase *tests) {
    tcase_add_loop_test(tests, a_typed_rule_has_this_effect, 0, COUNT_OF(TYPED));
    tcase_add_loop_test(tests, a_rule_for_primitives_has_this_effect, 0, COUNT_OF(PRIMITIVE));
    tcase_add_test(tests, a_value_is_rounded_before_it_is_gathered);
    tcase_add_test(tests, a_parallel_residual_has_one_all_reduce_each_way);
}
