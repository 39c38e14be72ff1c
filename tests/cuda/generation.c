// Generation with one fast path on, against the same with it off.
#include "driver/driver.h"
#include "runtime/generate/generator.h"
#include "tests/cuda/cudnn_cases.h"
#include "tests/cuda/steps.h"

#include <math.h>

enum { TEXTS = 2, NEW_IDS = 5, REQUESTS = 2, WIDTH = 64, IDS = 29, LEAST_CUDNN_PREFILL = 32 };

// The first logit makes 0 the next id, however the others round.
static const char SOURCE[] =
    "dim batch, seq\n"
    "input input_ids: i64[batch, seq]\n"
    "param table: f32[29, 64] = normal(1)\n"
    "param first: f32[29, 1] = normal(1)\n"
    "module Block(x) {\n"
    "  layer norm = rms_norm(64)\n"
    "  layer q = linear(64, 64, bias = false)\n"
    "  layer k = linear(64, 32, bias = false)\n"
    "  layer v = linear(64, 32, bias = false)\n"
    "  h = 8 * norm(x)\n"
    "  return attention(rope(q(h), 2), rope(k(h), 1), v(h), 2, kv_heads = 1, causal = true)\n"
    "}\n"
    "layer a = Block()\n"
    "layer b = Block()\n"
    "x = table[input_ids]\n"
    "y = a(x)\n"
    "logits = concat([first[input_ids] + 10000, y + b(x + y)])\n"
    "output logits\n";

// The second request continues both texts, so its one pass has a different start for each.
static const int LENGTHS[REQUESTS][TEXTS] = {{150, 37}, {190, 77}};

typedef struct {
    float logits[REQUESTS * NEW_IDS * TEXTS][WIDTH];
    bool took_path; // in the last prefill
} Outcome;

static bool takes_path(Context *context, const Session *session, Tuning tuning) {
    const Evaluation *evaluation = session_evaluation(session);
    VEC_EACH (path, &evaluation->executable->fast_paths)
        if (path->tuning == (int)tuning && alternative_runs(context, evaluation, path->alternative))
            return true;
    return false;
}

static const Outcome *generate(Context *owner, Tuning tuning, bool is_on) {
    Outcome *outcome = NEW(owner, Outcome);
    Context *context = context_child(owner);
    Settings settings = settings_copy(context, NULL);
    settings.recipe.precision = DTYPE_BF16;
    settings.strategy.disabled_tunings = is_on ? 0 : 1U << tuning;
    settings.strategy.cudnn_prefill = LEAST_CUDNN_PREFILL;
    LoadedModel *model = model_open(context, "texts.sg", (Bytes){SOURCE, strlen(SOURCE)}, NULL, &settings);
    const Executable *executable = model_compile(model, (Recipe){DTYPE_BF16, .generates = true}, TARGET_CUDA);
    Generator *generator = generator_create(context, executable, settings.session);
    Ids prompts[TEXTS] = {0};
    for (int request = 0, row = 0; request < REQUESTS; request++) {
        for (int text = 0; text < TEXTS; text++)
            for (int i = prompts[text].count; i < LENGTHS[request][text]; i++)
                VEC_PUSH(context, &prompts[text], 1 + (i * i / 3 + text) % (IDS - 1));
        generator_start(generator, &(GenerateSettings){.most_new_ids = NEW_IDS, .sampling.top_p = 1}, prompts,
                        TEXTS);
        for (int id = 0; id < NEW_IDS; id++) {
            generator_step(generator, (int64_t[TEXTS]){0});
            if (id == 0)
                outcome->took_path = takes_path(context, generator_session(generator), tuning);
            for (int text = 0; text < TEXTS; text++)
                memcpy(outcome->logits[row++], generator_logits(generator, text, &(int64_t){0}) + 1,
                       sizeof *outcome->logits);
        }
    }
    context_destroy(context);
    return outcome;
}

const char *check_generation(Context *context, int tuning) {
    bool is_cudnn = tuning == TUNING_CUDNN;
    if (is_cudnn && !has_cudnn(context))
        return format_string(context, "%s", context_reason(context));
    const Outcome *got = generate(context, tuning, true), *expected = generate(context, tuning, false);
    if (!got->took_path && strcmp(cuda_architecture(context), "sm_90") == 0)
        throw_error(context, "the prefill does not use %s", TUNING_NAMES[tuning]);
    for (int row = 0; row < COUNT_OF(got->logits); row++) {
        float largest = 0;
        for (int i = 0; i < WIDTH; i++)
            largest = fmaxf(largest, fabsf(expected->logits[row][i]));
        for (int i = 0; i < WIDTH; i++)
            require_close(context, "a logit", row * WIDTH + i, got->logits[row][i], expected->logits[row][i],
                          is_cudnn ? 0x1p-5 * largest : 0);
    }
    return NULL;
}
