// Gradients with known right values, most from ways in which sharded training has gone wrong.
#include "tests/models/run.h"

#define SPLIT_LOSS(more)                                                                           \
    "dim n\ninput x: f32[n, 4] split(-1)\ninput label: i64[n]\nloss = cross_entropy(x, label" more \
    ")\noutput loss"
#define ROW_LAYER(features)                                        \
    "input x: f32[1, " #features "]\nlayer fc = linear(" #features \
    ", 1, bias = false)\nloss = fc(x)\noutput loss\nshard \"fc\": row"

static const struct {
    const char *fault, *source, *weights, *inputs, *expected, *options;
} FAULTS[] = {
    {"a bias counted on every rank",
     "input x: f32[1, 2]\nlayer fc = linear(2, 1)\nloss = fc(x)\noutput loss\nshard \"fc\": row",
     "fc.weight: f32[1, 2] = 3 4; fc.bias: f32[1] = 10", "x: f32[1, 2] = 1 2",
     "loss: f32[1, 1] = 21; grad.fc.bias: f32[1] = 1; grad.fc.weight: f32[1, 2] = 1 2; grad.x: f32[1, 2] = 3 "
     "4",
     ""},
    {"a tied weight with only one of its gradients",
     "input id: i64[1]\nlayer e = embedding(3, 1)\nlayer head = linear(1, 3, bias = false, tie = e)\n"
     "loss = sum(head(e(id)))\noutput loss\nshard \"e\": vocab",
     "e.weight: f32[3, 1] = 1 2 3", "id: i64[1] = 0", "grad.e.weight: f32[3, 1] = 7 1 1", ""},
    {"a replicated scale with one rank's gradient",
     "input x: f32[2] split(0)\nparam g: f32[1] = ones()\nloss = sum(x * g)\noutput loss", NULL,
     "x: f32[2] = 2 3", "grad.g: f32[1] = 5", ""},
    {"a shared KV head with one rank's gradient",
     "input q: f32[1, 1, 4] split(-1)\nparam v: f32[1, 1, 1] = ones()\nloss = attention(q, v, v, 4, kv_heads "
     "= 1)\noutput loss",
     NULL, "q: f32[1, 1, 4] = count", "grad.v: f32[1, 1, 1] = 4; grad.q: f32[1, 1, 4] = 0", ""},
    {"an ignored label with a gradient", SPLIT_LOSS(""), NULL, "x: f32[2, 4] = 0; label: i64[2] = 1 -100",
     "grad.x: f32[2, 4] = 0.25 -0.75 0.25 0.25 0 0 0 0", ""},
    {"a mean of no targets", SPLIT_LOSS(""), NULL, "x: f32[2, 4] = count; label: i64[2] = -100",
     "loss: f32[] = 0; grad.x: f32[2, 4] = 0", ""},
    {"smoothing over a rank's own classes", SPLIT_LOSS(", label_smoothing = 0.1"), NULL,
     "x: f32[1, 4] = count; label: i64[1] = 3", "grad.x: f32[1, 4] = 0.007059 0.062144 0.211883 -0.281086",
     ""},
    {"large logits", SPLIT_LOSS(""), NULL, "x: f32[1, 4] = 1000 1000 -inf -1000; label: i64[1] = 3",
     "grad.x: f32[1, 4] = 0.5 0.5 0 -1", ""},
    {"a query that sees no key",
     "input x: f32[1, 2, 2] split(-1)\ninput keys: i64[1, 2]\nloss = attention(x, x, x, 2, mask = "
     "keys)\noutput loss",
     NULL, "x: f32[1, 2, 2] = count; keys: i64[1, 2] = 0", "loss: f32[1, 2, 2] = 0; grad.x: f32[1, 2, 2] = 0",
     ""},
    {"equal maxima counted on each rank alone", "input x: f32[4] split(0)\nloss = max(x)\noutput loss", NULL,
     "x: f32[4] = 7 7 7 0", "grad.x: f32[4] = 0.333333 0.333333 0.333333 0", ""},
    {"a repeated id counted once",
     "input ids: i64[1024]\nlayer e = embedding(3, 1)\nloss = e(ids)\noutput loss\nshard \"e\": vocab", NULL,
     "ids: i64[1024] = 2", "grad.e.weight: f32[3, 1] = 0 0 1024", ""},
    {"nothing for what the output does not read",
     "input x: f32[2]\ninput other: f32[3] split(0)\nparam idle: f32[2]\nloss = x * 2\noutput loss", NULL,
     "x: f32[2] = 1; other: f32[3] = 1", "grad.x: f32[2] = 2; grad.other: f32[3] = 0; grad.idle: f32[2] = 0",
     ""},
    {"partial sums added in bf16", ROW_LAYER(4), "fc.weight: f32[1, 4] = 256 1 1 1", "x: f32[1, 4] = 1",
     "loss: f32[1, 1] = 260", "dtype=bf16"},
    {"partial sums added in f16", ROW_LAYER(4), "fc.weight: f32[1, 4] = 60000 60000 -60000 -60000",
     "x: f32[1, 4] = 1", "loss: f32[1, 1] = 0", "dtype=f16"},
    {"a weight's gradient summed in bf16",
     "input x: f32[4, 1]\nlayer fc = linear(1, 2, bias = false)\nloss = fc(x)\noutput loss\nshard \"fc\": "
     "column",
     NULL, "x: f32[4, 1] = 256.5 1 1 1", "grad.fc.weight: f32[2, 1] = 259", "dtype=bf16"},
};

TEST(a_known_fault_is_absent) {
    for (int degree = 2; degree <= 4; degree += 2) {
        const char *options = format_string(test_context, "tp=%d grad=loss %s", degree, FAULTS[_i].options);
        assert_tensors(run_text(FAULTS[_i].source, options, FAULTS[_i].weights, FAULTS[_i].inputs),
                       make_tensors(FAULTS[_i].expected),
                       format_string(test_context, "%s, with %s", FAULTS[_i].fault, options));
    }
}

static int backward_allreduces(int layers) {
    shardc_model *model = open_path(PROJECT_FOLDER "/examples/gpt2.sg",
                                    format_string(test_context, "tp=2 fetch=loss D=layers=%d", layers));
    int count = 0;
    for (const char *at = ops_of(model, "grad", "c_"); (at = strstr(at, "c_allreduce_sum")); at++)
        count++;
    for (const char *at = ops_of(model, "shard", "c_"); (at = strstr(at, "c_allreduce_sum")); at++)
        count--;
    return count;
}

TEST(a_block_has_two_allreduces_going_backward) {
    ck_assert_int_eq(backward_allreduces(1), 3); // one is the head's
    ck_assert_int_eq(backward_allreduces(5), 11);
}

TEST(each_collective_has_its_transpose) {
    const char *source = "input x: f32[2, 4]\nlayer fc = linear(4, 4)\ny = fc(x)\noutput y\nshard \"fc\": ";
    ck_assert_str_eq(ops_of(open_text(format_string(test_context, "%scolumn", source), "tp=2"), "grad", "c_"),
                     "c_identity c_concat c_split c_allreduce_sum");
    ck_assert_str_eq(ops_of(open_text(format_string(test_context, "%srow", source), "tp=2"), "grad", "c_"),
                     "c_split c_allreduce_sum c_identity c_concat");
    ck_assert_str_eq(ops_of(open_text(format_string(test_context, "%srow", source), "tp=1"), "grad", "c_"),
                     "");
}

static const char *names_of(shardc_tensors *tensors) {
    const char *names = "";
    for (int i = 0; i < shardc_tensors_count(tensors); i++)
        names = format_string(test_context, "%s%s ", names, shardc_tensors_info(tensors, i).name);
    return names;
}

#define TWO_OUTPUTS \
    "dim n\ninput x: f32[2]\ninput z: f32[n]\ninput k: i64[1]\nparam w: f32[2]\ny = x * w\noutput y, z, k"

TEST(fetch_chooses_among_outputs_and_gradients) {
    ck_assert_str_eq(names_of(run_text(TWO_OUTPUTS, "grad=y fetch=y", NULL, "x: f32[2] = 1")),
                     "y grad.x grad.w ");
    ck_assert_str_eq(names_of(run_text(TWO_OUTPUTS, "grad=y fetch=grad.w", NULL, "x: f32[2] = 1")),
                     "grad.w ");
}

TEST(a_gradient_that_cannot_be_had_is_refused) {
    const char *inputs = "x: f32[2] = 1; z: f32[1] = 0; k: i64[1] = 0";
    assert_contains(run_error(TWO_OUTPUTS, "grad=k", NULL, inputs), "the output k holds integers");
    assert_contains(run_error(TWO_OUTPUTS, "grad=y fetch=grad.v", NULL, inputs), "grad.v");
    assert_contains(run_error("input x: f32[2]\ngrad.x = x * 2\noutput x, grad.x", "grad=x", NULL, inputs),
                    "has the name of a gradient");
}

void add_tests(TCase *tests) {
    tcase_add_loop_test(tests, a_known_fault_is_absent, 0, COUNT_OF(FAULTS));
    tcase_add_test(tests, a_block_has_two_allreduces_going_backward);
    tcase_add_test(tests, each_collective_has_its_transpose);
    tcase_add_test(tests, fetch_chooses_among_outputs_and_gradients);
    tcase_add_test(tests, a_gradient_that_cannot_be_had_is_refused);
}
