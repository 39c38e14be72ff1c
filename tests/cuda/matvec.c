// Matvecs against the steps that they stand for, on the self-check's models at more sizes than it tries.
#include "driver/self_check/self_check.h"
#include "tests/cuda/steps.h"

// Rows that are aligned to 16 bytes, to 4, and to one element or half a byte; of one chunk and of several;
// with room in shared memory for all texts, and for only some.
static const char *const LAYERS[] = {"Products(0, 72, 34)", "LongProduct(8, 4112)", "LongProduct(4, 4128)",
                                     "LongProduct(4, 515)", "LongProduct(0, 4099)"};

const char *check_matvec(Context *context, int variant) {
    PathList paths = {0};
    for (int i = 0; i < COUNT_OF(LAYERS); i++) {
        FastPath path = {TUNING_MATVEC, "", .trial = {LAYERS[i], TRIAL_GENERATION}};
        VEC_PUSH(context, &paths, duplicate(context, &path, 1, sizeof path));
    }
    TrialModel *trial = trial_create(context, &(Executable){.recipe.precision = variant}, &paths,
                                     (SessionOptions){.timeout = INFINITY});
    unsigned others = 1U << TUNING_WIDE_ACCESS | 1U << TUNING_DEPENDENT_LAUNCH;
    TrialResults expected = trial_run(trial, trial_compile(trial, others), context_child(context));
    TrialResults got =
        trial_run(trial, trial_compile(trial, others | 1U << TUNING_MATVEC), context_child(context));
    unsigned taken = 0;
    VEC_EACH (path, &got.taken)
        taken |= (*path)->tuning == TUNING_MATVEC ? 1U << (strcmp((*path)->use, "staged") == 0) : 0;
    if (taken != 3)
        throw_error(context, "the trial does not run both staged and unstaged matvecs");
    const char *difference = trial_difference(trial, &expected, &got);
    if (difference)
        throw_error(context, "%s", difference);
    return NULL;
}
