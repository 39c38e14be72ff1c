// Random graphs, plans, meshes and rewrite switches give what one CPU rank gives with the plain graph.
// SHARDC_TEST_MODELS=FIRST,END takes other seeds than the usual.
#include "tests/models/random_model.h"
#include "tests/training/trainers.h"

#include "ir/model.h"
#include "ir/recipe.h"

#include <stdlib.h>

enum { MESHES = 5, STEPS = 12 };

#define REFERENCE "device=cpu no-tuning=merge-matmuls,chunked-head,recompute-cheap"

static int below(unsigned *state, int limit) {
    return rand_r(state) / 16 % limit;
}

static const char *random_strategy(unsigned *state) {
    Text text = {.context = test_context};
    int tp = 1 + below(state, 4), dp = tp == 1 ? 2 + below(state, 4) : 1 + below(state, tp == 2 ? 3 : 2);
    // On these meshes, NCCL's orders of summing could part the replicas.
    if (on_cuda() && below(state, 2)) {
        tp = 2 + below(state, 3);
        dp = tp == 2 ? 3 + below(state, 2) : 2;
    }
    text_printf(&text, "tp=%d dp=%d zero=%d", tp, dp, below(state, 4));
    text_add(&text, below(state, 2) ? " sequence-parallel" : "");
    text_add(&text, below(state, 4) ? " loss-chunk=8" : "");
    for (RewriteKind kind = 0; kind < REWRITE_KINDS; kind++)
        if (below(state, 5) == 0)
            text_printf(&text, " no-rewrite=%s", REWRITE_NAMES[kind]);
    return text_string(&text);
}

static const char *random_recomputation(unsigned *state) {
    static const char *const options[] = {"", "recompute", "recompute-blocks=1", "recompute-selective"};
    return options[below(state, COUNT_OF(options))];
}

static void compare_runs(const char *source, unsigned *state) {
    const char *run = below(state, 4) ? "training grad=loss" : "grad=loss";
    shardc_tensors *whole = run_text(source, TEXT("%s " REFERENCE, run), NULL, RANDOM_MODEL_INPUTS);
    for (int i = 0; i < (on_cuda() ? 1 : MESHES); i++) {
        const char *options = TEXT("%s %s", run, random_strategy(state));
        assert_tensors(run_text(source, options, NULL, RANDOM_MODEL_INPUTS), whole,
                       TEXT("%s of\n%s", options, source));
    }
}

// At a rate of 1, the weights show the gradients in full.
static shardc_step_result take_one_step(const char *source, const char *options) {
    shardc_model *model =
        open_with_data(source, RANDOM_MODEL_INPUTS, TEXT("batch=4 optimizer=sgd lr=1 %s", options));
    return *train_and_save(model, NULL, 1);
}

static void compare_steps(const char *source, unsigned *state) {
    shardc_step_result whole = take_one_step(source, REFERENCE " save=whole");
    for (int i = 0; i < (on_cuda() ? 1 : MESHES); i++) {
        const char *options = random_strategy(state);
        options = TEXT("%s accumulate=%d", options, 1 + below(state, 3));
        options = TEXT("%s %s save=cut%d", options, random_recomputation(state), i);
        shardc_step_result cut = take_one_step(source, options);
        assert_tensors(open_tensors(TEXT("cut%d", i)), open_tensors("whole"),
                       TEXT("%s of\n%s", options, source));
        assert_close(cut.grad_norm, whole.grad_norm, 1e-4);
    }
}

TEST(a_mesh_changes_only_the_rounding) {
    unsigned state = (unsigned)_i * 40503U + 1;
    (_i % 2 ? compare_steps : compare_runs)(random_model(test_context, (unsigned)_i, STEPS), &state);
}

// The verifiers run on every program, and this needs no compiler. Only CUDA overlaps its collectives.
TEST(every_program_is_well_formed) {
    for (unsigned seed = 25 * (unsigned)_i, state = seed; seed < 25 * (unsigned)(_i + 1); seed++) {
        const char *recomputation = random_recomputation(&state);
        const char *options = TEXT("device=cuda for=train optimizer=%s dtype=%s %s %s",
                                   optimizer_name((Optimizer)(seed / 3 % 3)), dtype_name((DType)(seed % 3)),
                                   recomputation, random_strategy(&state));
        const char *source = NULL;
        must(shardc_model_emit(open_text(random_model(test_context, seed, 2 * STEPS), options), "cuda",
                               &source));
        assert_contains(source, "__global__");
    }
}

void add_tests(TCase *tests) {
    const char *seeds = getenv("SHARDC_TEST_MODELS");
    char *rest = NULL;
    int first = seeds ? (int)strtol(seeds, &rest, 10) : 0;
    int end = seeds ? (int)strtol(rest + (*rest == ','), NULL, 10) : on_cuda() ? 8 : 40;
    tcase_add_loop_test(tests, a_mesh_changes_only_the_rounding, first, end);
    if (!on_cuda())
        tcase_add_loop_test(tests, every_program_is_well_formed, first / 25, end / 25 + 1);
}
