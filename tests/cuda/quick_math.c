// The quick forms of the activations and their gradients against the exact ones, at every bf16.
#include "tests/cuda/bench.h"
#include "tests/cuda/steps.h"

#include <float.h>
#include <math.h>

enum { COUNT = 1 << 16 };
enum { QUICK, EXACT, FORMS };

// A result may be off by 1/32 of f16's rounding, and by `slack` where the exact form cancels or underflows.
static const double TOLERANCE = 0x1p-16;
static const struct {
    const OpType *type;
    double slack;
} FUNCTIONS[] = {
    {&op_exp, 2 * FLT_MIN}, {&op_sigmoid, 2 * FLT_MIN}, {&op_silu, 2e-7},
    {&op_gelu, 1e-6},       {&op_gelu_tanh, 5e-7},
};
// Each function and then its gradient.
enum { RESULTS = 2 * COUNT_OF(FUNCTIONS) };

typedef struct {
    const Executable *executable;
    View x, results[FORMS][RESULTS];
} Suite;

static const OpType *type_of(int result) {
    return result % 2 ? FUNCTIONS[result / 2].type->gradient : FUNCTIONS[result / 2].type;
}

static void emit_functions(Emitter *emitter, View x, View *results) {
    Context *context = emitter->context;
    Kernel kernel = {.domain = x.shape};
    VEC_PUSH(context, &kernel.accesses, x);
    VEC_PUSH(context, &kernel.nodes, (KernelNode){NODE_LOAD, .access = 0});
    VEC_PUSH(context, &kernel.nodes, (KernelNode){NODE_CONSTANT, .number = -0.75});
    for (int i = 0; i < RESULTS; i++) {
        results[i] = emit_buffer(emitter, DTYPE_F32, x.shape);
        VEC_PUSH(context, &kernel.stores,
                 (Store){.access = kernel.accesses.count, .node = kernel.nodes.count});
        VEC_PUSH(context, &kernel.accesses, results[i]);
        VEC_PUSH(context, &kernel.nodes, (KernelNode){NODE_APPLY, .type = type_of(i), 1 + i % 2, {0, 1}});
    }
    emit_kernel(emitter, &kernel, 0);
}

static void run_functions(RigRank *rank, const void *argument) {
    const Suite *suite = argument;
    float *x = NEW_ARRAY(rank->context, float, COUNT);
    for (uint32_t i = 0; i < COUNT; i++)
        memcpy(&x[i], &(uint32_t){i << 16}, sizeof *x);
    Launch launch = launch_start(rank, suite->executable, NULL);
    launch_put(&launch, suite->x, x);
    launch_steps(&launch, 0, FORMS);
    for (int result = 0; result < RESULTS; result++) {
        const float *quick = launch_fetch(&launch, suite->results[QUICK][result]),
                    *exact = launch_fetch(&launch, suite->results[EXACT][result]);
        bool differs = false;
        for (int i = 0; i < COUNT; i++) {
            differs |= fabsf(quick[i] - exact[i]) > 0;
            require_close(rank->context, type_of(result)->name, i, quick[i], exact[i],
                          isfinite(exact[i]) ? TOLERANCE * fabsf(exact[i]) + FUNCTIONS[result / 2].slack : 0);
        }
        if (!differs)
            throw_error(rank->context, "the switch changes nothing in %s", type_of(result)->name);
    }
}

const char *check_quick_math(Context *context, int variant UNUSED) {
    Emitter *emitter = bench_start(context, TARGET_CUDA);
    Suite suite = {.x = emit_buffer(emitter, DTYPE_BF16, (Shape){1, {size_constant(emitter->sizes, COUNT)}})};
    emit_functions(emitter, suite.x, suite.results[QUICK]);
    emitter->executable->strategy.disabled_tunings = 1U << TUNING_QUICK_MATH;
    emit_functions(emitter, suite.x, suite.results[EXACT]);
    suite.executable = bench_finish(emitter);
    rig_run(rig_open(context, (RigSetup){.executable = suite.executable}), run_functions, &suite);
    return NULL;
}
