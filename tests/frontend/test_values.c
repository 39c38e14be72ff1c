// Constants, sizes, lists, scopes and the built-in functions.
#include "ops/ops.h"
#include "tests/frontend/helpers.h"

static const Example constants[] = {
    {"const c = 2 + 3 * 4 - 10 / 5", "12"},
    {"const c = (2 + 3) * 4 - 1 - 1", "18"},
    {"const c = 24 / 4 / 2 * -1", "-3"},
    {"const c = --1 / 8.0", "0.125"},
    {"const c = true + true * 3", "4"},
    {"const c = false", "false"},
    {"const c = \"é # 模\"", "é # 模"},
    {"const c = 1 / sqrt(16) + rsqrt(4) + exp(0) + log(1)", "1.75"},
    {"const c = sigmoid(0) + tanh(0) + relu(-2) + relu(3) + silu(0) + gelu(0)", "3.5"},
    {"const c = [[1, 2], [3, 4]][-1][0]", "3"},
    {"const c = ([1] + 2 * [5, 6])[3]", "5"},
    {"const c = [exp, sqrt][true](9)", "3"},
    {"const c = 6 * batch / (batch + batch)", "3"},
    {"const c = batch", "(not listed)"},
    {"a, b = [1, 2]\na, b = [b, a]\nconst c = 10 * a + b", "21"},
    {"n = 0\nfor i in -1..4 { for j in 0..i { n = n + 1 } }\nconst c = 10 * n + i", "63"},
    {"const n = 1\nn = 2\nmodule M() { return n }\nlayer m = M()\nconst c = 10 * n + m()", "21"},
    {"module M(n) {\n const k = n + 1\n n = 0\n return k, n\n}\nlayer m = M()\nn = 5\nk = 7\n"
     "a, b = m(1)\nconst c = 1000 * n + 100 * k + 10 * a + b",
     "5720"},
    {"module M(a, b)(p, q) { return (a - b) * (p - q) }\nlayer m = M(b = 1, a = 4)\nconst c = m(7, q = 2)",
     "15"},
    {"module M(f)(v) { return f(v) }\nlayer inner = M(sqrt)\nlayer outer = M(inner)\nconst c = outer(4)",
     "2"},
    {"module M() { return later }\nlayer m = M()\nconst later = 8\nconst c = m()", "8"},
};

TEST(constants_fold) {
    ck_assert_str_eq(constant_value(elaborate(framed(constants[_i].text)), "c"), constants[_i].expected);
}

static const Value *result_of(const char *expression) {
    const char *text = format_string(test_context, "input ids: i32[batch]\ny = %s\noutput y", expression);
    return elaborate(framed(text))->outputs.items[0].value;
}

TEST(gelu_folds_both_ways) {
    ck_assert_double_eq_tol(result_of("gelu(1)")->producer->attributes.scalar.number, 0.841345, 1e-6);
    ck_assert_double_eq_tol(result_of("gelu(1, \"tanh\")")->producer->attributes.scalar.number, 0.841192,
                            1e-6);
}

static const Example types[] = {
    {"3", "i64[]"},
    {"0.5", "f32[]"},
    {"batch + 1", "i64[]"},
    {"1.0 / batch", "f32[]"},
    {"x / sqrt(batch)", "f32[batch, 4]"},
    {"-ids * 2 + batch", "i64[batch]"},
    {"ids / 2", "f32[batch]"},
    {"sum(x)", "f32[]"},
    {"sum(x, axis = [0, -1], keepdim = true)", "f32[1, 1]"},
    {"mean(x, 0)", "f32[4]"},
    {"max(keepdim = true, x = x, axis = 1)", "f32[batch, 1]"},
    {"reshape(x, [batch * 2 / 2, -1, 2])", "f32[batch, 2, 2]"},
    {"matmul(b = x, a = transpose(x, i = 0, j = 1))", "f32[4, 4]"},
    {"split(x, [1, 3])[-1]", "f32[batch, 3]"},
    {"split(x, count = 2)[0]", "f32[batch, 2]"},
    {"concat(split(x, 2) + [x])", "f32[batch, 8]"},
    {"x[-1]", "f32[4]"},
    {"transpose(x, 0, 1)[2]", "f32[batch]"},
    {"cross_entropy(x, ids, reduction = \"none\")", "f32[batch, 1]"},
};

TEST(expressions_have_their_types) {
    ck_assert_str_eq(value_text(test_context, result_of(types[_i].text)), types[_i].expected);
}

static const Example mistakes[] = {
    {"y = gelou(x)", "2:5: error: unknown name 'gelou'; did you mean 'gelu'?"},
    {"hidden = x\ny = hiden", "did you mean 'hidden'?"},
    {"y = late\nconst late = 1", "its const on line 3 has no value yet"},
    {"module M() { return x }\nlayer m = M()\ny = m()", "a module sees only its own names"},
    {"module M() { k = 1\n return k }\nlayer m = M()\ny = m() + k", "5:11: error: unknown name 'k'"},
    {"y = 7 / 2", "2:7: error: 7 / 2 is not exact"},
    {"y = 1 / batch", "is not exact"},
    {"y = 1 / 0", "division by zero"},
    {"y = 1.5 / (batch - batch)", "division by zero"},
    {"y = 9223372036854775807 + 1", "overflows 64 bits"},
    {"y = (-9223372036854775807 - 1) / -1", "overflows 64 bits"},
    {"y = sqrt(-1)", "sqrt(-1) is not a number"},
    {"y = x + \"a\"", "'+' does not apply to a tensor f32[batch, 4] and the text \"a\""},
    {"y = -[1]", "'-' does not apply to a list of 1 item"},
    {"y = [1] * -1", "cannot be repeated -1 times"},
    {"y = [1, 2][2]", "index 2 is out of range for a list of 2 items"},
    {"y = [1, 2][-3]", "index -3 is out of range"},
    {"y = x[0][4]", "index 4 is out of range for a tensor f32[4]"},
    {"y = 1[0]", "cannot index the integer 1"},
    {"y = x(1)", "cannot call a tensor"},
    {"a, b = split(x, 4)", "cannot unpack a list of 4 items into 2 names"},
    {"a, b = x", "cannot unpack a tensor"},
    {"for i in 0..batch { }", "the end of a loop must be a constant integer, not the size batch"},
    {"y = softmax(x, axs = 0)", "softmax has no argument 'axs'; did you mean 'axis'?"},
    {"y = softmax(x, dim = 0)", "the choices are x, axis"},
    {"y = softmax(x, 0, axis = 0)", "the argument 'axis' of softmax is given twice"},
    {"y = softmax(x, 0, 1)", "too many arguments: softmax takes (x, axis)"},
    {"y = log_softmax(x, 0, 1)", "too many arguments: log_softmax takes (x, axis)"},
    {"y = log_softmax(positions(x))", "log_softmax takes floats"},
    {"y = dropout(x)", "missing argument 'p': dropout takes (x, p)"},
    {"y = gelu(x, approximate = \"tahn\")", "cannot be \"tahn\"; did you mean 'tanh'?"},
    {"y = max(x, x)", "'axis' of max must be an integer or a list of them, not a tensor"},
    {"y = sum(x, [1, -1])", "axis 1 is listed twice"},
    {"y = sum(x, keepdim = 2)", "must be true or false"},
    {"y = concat(x, x)", "must be a list of tensors"},
    {"y = reshape(x, [batch, 4.0])", "each item of 'sizes' of reshape must be an integer or a dim"},
    {"y = x + concat([x, x])", "model.sg:2:7: error:"},
};

TEST(mistakes_are_named) {
    assert_refused(mistakes[_i]);
}

void add_tests(TCase *tests) {
    ADD_TABLE_TEST(tests, constants_fold, constants);
    tcase_add_test(tests, gelu_folds_both_ways);
    ADD_TABLE_TEST(tests, expressions_have_their_types, types);
    ADD_TABLE_TEST(tests, mistakes_are_named, mistakes);
}
