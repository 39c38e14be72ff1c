// Times of steps that are made by hand, on a machine with round figures.
#include "plan/forecast/forecast.h"
#include "tests/harness.h"

enum { ONE, THOUSAND, FORMULAS };

// A matmul takes 2 s and an all-reduce 1 s; a gather, of twice the bytes, also goes round in 1 s.
static const Machine MACHINE = {
    .is_gpu = true, .flops = {1e9}, .memory_bandwidth = 1e15, .node_devices = 2, .inside_node = {0, 4000}};

// Steps are m, r and g. A digit after a collective is its `needed_by`.
static const struct {
    const char *steps;
    Times seconds;
} CASES[] = {
    {"mrm", {4, 1, 1}},  {"mr3m", {4, 1, 0}},  {"mr2m", {4, 1, 1}},   {"r4g4r4mm", {4, 3, 1}},
    {"r3rm", {2, 2, 2}}, {"mr3g3", {2, 2, 2}}, {"r2mr4m", {4, 2, 0}},
};

static Executable *make_executable(const char *steps) {
    static Formula formulas[FORMULAS] = {{FORMULA_CONSTANT, .number = 1}, {FORMULA_CONSTANT, .number = 1000}};
    static FormulaId product[MATMUL_SIZES] = {ONE, THOUSAND, THOUSAND, THOUSAND}, block[] = {THOUSAND};
    Executable *executable = NEW(test_context, Executable);
    *executable = (Executable){TARGET_CUDA, .recipe.accumulates = true, .mesh = {.tp = 2, .dp = 1},
                               .formulas = {formulas, FORMULAS, FORMULAS}};
    for (const char *at = steps; *at; at++) {
        Step step = {*at == 'g' ? STEP_ALLGATHER : STEP_ALLREDUCE_SUM, .sizes = {block, 1, 1}};
        if (*at == 'm')
            step = (Step){STEP_MATMUL, .sizes = {product, MATMUL_SIZES, MATMUL_SIZES}};
        if (at[1] >= '1' && at[1] <= '9')
            step.needed_by = *++at - '0';
        VEC_PUSH(test_context, &executable->steps, step);
    }
    VEC_PUSH(test_context, &executable->segments, (Segment){ROUTINE_STEP, true, 0, executable->steps.count});
    return executable;
}

TEST(only_what_is_waited_for_is_exposed) {
    enum { ROUNDS = 3 };
    Forecast forecast = forecast_scenario(
        test_context, (Scenario){make_executable(CASES[_i].steps), .batching = {7, ROUNDS}, &MACHINE});
    ck_assert_int_eq(forecast.groups.count, 1);
    Times got = forecast.groups.items[0].seconds, wanted = CASES[_i].seconds;
    ck_assert_double_eq_tol(got.compute, ROUNDS * wanted.compute, 1e-6);
    ck_assert_double_eq_tol(got.communication, ROUNDS * wanted.communication, 1e-6);
    ck_assert_double_eq_tol(got.exposed, ROUNDS * wanted.exposed, 1e-6);
    ck_assert_double_eq_tol(forecast.seconds, ROUNDS * (wanted.compute + wanted.exposed), 1e-6);
}

void add_tests(TCase *tests) {
    tcase_add_loop_test(tests, only_what_is_waited_for_is_exposed, 0, COUNT_OF(CASES));
}
