// log_softmax against PyTorch, whose values are from float64.
#include "support/file.h"
#include "tests/models/run.h"

#include <math.h>

#define INPUTS                                                     \
    "x: f32[4, 6] = 1 2 3 -1 0.5 0  1000 999 1001 -1000 998 1000 " \
    "-10000 -10001 -10002 -10000.5 -20000 -9999  0.5 -inf 2 -inf -3 1; w: f32[6] = 1 -2 0.5 3 0.25 -1"

static const struct {
    const char *arguments, *expected;
} CASES[] = {
    {"x", "y: f32[4, 6] = -2.502835 -1.502835 -0.5028352 -4.502835 -3.002835 -3.502835 "
          "-1.652784 -2.652784 -0.6527841 -2001.653 -3.652784 -1.652784 "
          "-1.574438 -2.574438 -3.574438 -2.074438 -10001.57 -0.5744379 "
          "-1.968595 -inf -0.4685949 -inf -5.468595 -1.468595;"
          "grad.x: f32[4, 6] = 0.856758 -2.389372 -0.5584235 2.980614 0.1631193 -1.052696 "
          "0.664847 -2.123296 -0.4110402 3 0.204642 -1.335153 "
          "0.6375331 -2.133344 0.4509454 2.780153 0.25 -1.985287 "
          "0.7556073 -2 -0.5952919 3 0.24262 -1.402935"},
    {"x, axis = 0",
     "y: f32[4, 6] = -999 -997 -998 0 -997.5 -1000  0 0 0 -999 0 0 "
     "-11000 -11000 -11003 -9999.5 -20998 -10999  -999.5 -inf -999 -inf -1001 -999;"
     "grad.x: f32[4, 6] = 1 -2 0.5 -9 0.25 -1  -3 6 -1.5 3 -0.75 3  1 -2 0.5 3 0.25 -1  1 -2 0.5 3 0.25 -1"},
};

// 16 bits round only products, so they change nothing here.
static const struct {
    const char *split, *options;
} MESHES[] = {{"", ""},
              {"split(0)", "tp=3"},
              {"split(1)", "tp=4"},
              {"", "dp=3"},
              {"split(1)", "tp=2 dtype=bf16"},
              {"", "dtype=f16"}};

static shardc_model *open_case(int index, const char *split, const char *options) {
    return open_text(format_string(test_context,
                                   "input x: f32[4, 6] %s\ninput w: f32[6]\ny = log_softmax(%s)\ntotal = "
                                   "sum(y * w)\noutput y, total",
                                   split, CASES[index].arguments),
                     options);
}

// Element by element, since a tolerance that follows the largest value would hide the small ones.
static void assert_close(shardc_tensors *outputs, int index, const char *name) {
    Floats got = floats_of(outputs, name), wanted = floats_of(make_tensors(CASES[index].expected), name);
    ck_assert_str_eq(got.shape, wanted.shape);
    for (int i = 0; i < wanted.count; i++) {
        float a = got.values[i], b = wanted.values[i];
        ck_assert_msg(isinf(b) ? a == b : fabsf(a - b) <= 1e-6F * (1 + fabsf(b)), "%s[%d] is %.9g, not %.9g",
                      name, i, a, b);
    }
}

TEST(values_and_gradients_are_those_of_pytorch) {
    for (int index = 0; index < COUNT_OF(CASES); index++) {
        const char *options = format_string(test_context, "%s grad=total", MESHES[_i].options);
        shardc_tensors *outputs =
            run_model(open_case(index, MESHES[_i].split, options), NULL, make_tensors(INPUTS));
        assert_close(outputs, index, "y");
        assert_close(outputs, index, "grad.x");
    }
}

TEST(a_split_of_another_axis_passes_through) {
    ck_assert_str_eq(
        ops_of(open_text("input x: f32[4, 6] split(0)\ny = log_softmax(x)\noutput y split(0)", "tp=2"),
               "shard", ""),
        "log_softmax");
}

// With a product before it, as in a model's head, it gives the loss and the gradients that cross_entropy
// does.
TEST(it_agrees_with_cross_entropy) {
    const char *options = _i ? "tp=2 dtype=bf16 grad=loss" : "tp=2 grad=loss";
    const char *source = "input x: f32[3, 8]\ninput ids: i64[3]\nparam hot: f32[4, 4]\nlayer head = "
                         "linear(8, 4)\nloss = %s\noutput loss\nshard \"head\": column";
    const char *weights =
        "hot: f32[4, 4] = 1 0 0 0 0; head.weight: f32[4, 8] = 0.5 -1 2 0.25 1; head.bias: f32[4] = 1 0 -1";
    const char *inputs = "x: f32[3, 8] = 1 -0.5 0.25 2 0 -1 0.75; ids: i64[3] = 2 0 3";
    shardc_tensors *got = run_text(
        format_string(test_context, source, "-sum(log_softmax(head(x)) * hot[ids]) / 3"),
        format_string(test_context, "%s fetch=loss,grad.head.weight,grad.x", options), weights, inputs);
    shardc_tensors *wanted = run_text(
        format_string(test_context, source, "cross_entropy(head(x), ids)"),
        format_string(test_context, "%s fetch=loss,grad.head.weight,grad.x", options), weights, inputs);
    assert_tensors(got, wanted, options);
}

TEST(an_export_prints_it_as_source) {
    must(shardc_model_export(open_case(1, "", ""), NULL, scratch_path("export"), NULL));
    const char *path = scratch_path("export/model.sg");
    assert_contains(file_read(test_context, path, 1 << 16).data, "log_softmax(x, axis = 0)");
    assert_close(run_model(open_path(path, "random-weights"), NULL, make_tensors(INPUTS)), 1, "y");
}

// Release 0.1 has no such function, so its models are free to use the name.
static const char *const OWN_USES[] = {
    "module log_softmax(x) {\n return 3 * x\n}\nlayer a = log_softmax()\ny = a(x)",
    "module M(x) {\n return 3 * x\n}\nlayer log_softmax = M()\ny = log_softmax(x)",
    "const log_softmax = 3\nmodule M(x) {\n return log_softmax * x\n}\nlayer a = M()\ny = a(x)",
    "log_softmax = 2 * x\ny = log_softmax + x",
    "module M(log_softmax)(x) {\n return log_softmax * x\n}\nlayer a = M(3)\ny = a(x)",
    "param log_softmax: f32[2] = ones()\ny = 3 * log_softmax * x",
};

TEST(a_model_may_use_the_name_for_itself) {
    const char *source = format_string(test_context, "input x: f32[2]\n%s\noutput y", OWN_USES[_i]);
    assert_tensors(run_text(source, "", NULL, "x: f32[2] = 1 -2"), make_tensors("y: f32[2] = 3 -6"), source);
}

void add_tests(TCase *tests) {
    tcase_add_loop_test(tests, values_and_gradients_are_those_of_pytorch, 0, COUNT_OF(MESHES));
    tcase_add_loop_test(tests, it_agrees_with_cross_entropy, 0, 2);
    if (on_cuda())
        return;
    tcase_add_test(tests, a_split_of_another_axis_passes_through);
    tcase_add_test(tests, an_export_prints_it_as_source);

    tcase_add_loop_test(tests, a_model_may_use_the_name_for_itself, 0, COUNT_OF(OWN_USES));
}
