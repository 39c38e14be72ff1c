// When products in bf16 go to oneDNN, and what happens if it lets shardc down.
#include "tests/models/run.h"
#include "tests/runtime/onednn_stand_in.h"

#include <dlfcn.h>
#include <math.h>

// The columns leave one thread of three a single one. The gradients have the other forms of product.
static const char MODEL[] = "input x: f32[33, 400]\nlayer a = linear(400, 97)\nlayer b = linear(97, 20)\n"
                            "y = b(tanh(a(x / 9)))\ntotal = sum(y * y)\noutput y, total";
static const char INPUT[] = "x: f32[33, 400] = 3 -1 4 1 -5 9 2 -6 5 3 -5 0.001 700";

static StandIn *load_stand_in(void) {
    void *library = dlopen(STAND_IN, RTLD_NOW);
    ck_assert_ptr_nonnull(library);
    return dlsym(library, "stand_in");
}

static shardc_tensors *run_with(const char *options) {
    return run_text(MODEL, format_string(test_context, "dtype=bf16 grad=total %s", options), NULL, INPUT);
}

// Another order of a sum can move a rounding by one step.
static void assert_close(shardc_tensors *got, shardc_tensors *wanted) {
    static const char *const names[] = {"y", "grad.x", "grad.a.weight", "grad.b.weight"};
    for (int i = 0; i < COUNT_OF(names); i++) {
        const Floats a = floats_of(got, names[i]), b = floats_of(wanted, names[i]);
        float largest = 0;
        for (int64_t j = 0; j < b.count; j++)
            largest = fmaxf(largest, fabsf(b.values[j]));
        int64_t wrong = 0;
        for (int64_t j = 0; j < b.count; j++)
            wrong += !(fabsf(a.values[j] - b.values[j]) <= largest / 128);
        ck_assert_msg(wrong == 0 && largest > 0, "%s", names[i]);
    }
}

// First with this machine's library, which a CPU with the instructions then uses.
TEST(the_library_agrees_with_own_kernels_on_any_threads) {
    StandIn *stand_in = _i ? load_stand_in() : NULL;
    shardc_tensors *own = run_with("no-tuning=cpu-bf16");
    ck_assert(!stand_in || stand_in->calls == 0);
    shardc_tensors *got = run_with("threads=1");
    assert_close(got, own);
    assert_same_bits(got, run_with("threads=3"));
    ck_assert_ptr_null(strstr(notices(), "oneDNN"));
}

static const struct {
    int instructions;
    unsigned runtime;
    Fault fault;
    const char *note;
} UNFIT[] = {
    {0x67, 2, FAULT_NONE, NULL}, // AVX-512 without bf16
    {0x1F, 2, FAULT_NONE, NULL},
    {0xE7, 4, FAULT_NONE, NULL}, // built on TBB
    {0xE7, 2, FAULT_REFUSES, "refuses products in bf16"},
    {0x3E7, 1, FAULT_IGNORES_BETA, "gets a product in bf16 wrong"},
    {0xFEF, 2, FAULT_READS_PAST_A_ROW, "gets a product in bf16 wrong"},
};

TEST(an_unfit_library_is_not_used) {
    StandIn *stand_in = load_stand_in();
    stand_in->instructions = UNFIT[_i].instructions;
    stand_in->runtime = UNFIT[_i].runtime;
    stand_in->fault = UNFIT[_i].fault;
    assert_same_bits(run_with(""), run_with("no-tuning=cpu-bf16"));
    if (UNFIT[_i].note)
        assert_contains(notices(), UNFIT[_i].note);
    else
        ck_assert_int_eq(stand_in->calls, 0);
}

// The last call belongs to the backward pass.
TEST(a_later_refusal_is_an_error) {
    StandIn *stand_in = load_stand_in();
    run_with("threads=1");
    stand_in->first_faulty_call = 2 * stand_in->calls - 1;
    stand_in->fault = FAULT_REFUSES;
    const char *error = run_error(MODEL, "dtype=bf16 grad=total threads=1", NULL, INPUT);
    assert_contains(error, "oneDNN failed with status 1 for the matmul at ");
    assert_contains(error, "--no-tuning cpu-bf16");
}

TEST(other_types_never_go_there) {
    StandIn *stand_in = load_stand_in();
    run_text(MODEL, _i ? "dtype=f16" : "", NULL, INPUT);
    ck_assert_int_eq(stand_in->calls, 0);
}

void add_tests(TCase *tests) {
    tcase_add_loop_test(tests, the_library_agrees_with_own_kernels_on_any_threads, 0, 2);
    tcase_add_loop_test(tests, an_unfit_library_is_not_used, 0, COUNT_OF(UNFIT));
    tcase_add_test(tests, a_later_refusal_is_an_error);
    tcase_add_loop_test(tests, other_types_never_go_there, 0, 2);
}
