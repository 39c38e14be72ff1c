// The ids that a generator's ranks choose, against the reference's choice from the whole row of logits.
#include "tests/cuda/steps.h"
#include "tests/generate/reference.h"

#include "driver/driver.h"
#include "runtime/random.h"

#include <inttypes.h>

// Alone, a rank has two chunks. Of three, each has two ranges that cut through blocks of the race.
enum { IDS = 2203, TEXTS = 3, NEW_IDS = 3 };

static const char SOURCE[] = "dim batch, seq\ninput input_ids: i64[batch, seq]\n"
                             "layer words = embedding(2203, 2)\nlayer head = linear(2, 2203)\n"
                             "logits = head(words(input_ids))\noutput logits\n"
                             "shard \"head\": column(parts = [200, 2003])\n";

// An id gives the next logits these shares of a noise and of a few levels: flat, peaked, with many ties, all
// equal, and with near ties.
static const float SHARES[][2] = {{1, 0}, {12, 0}, {0, 1}, {0, 0}, {1e-6F, -1}};

static const Sampling SETTINGS[] = {
    {1, 0, 0, 1, 0},      {1, 1, 0, 0.9, 0},          {1.3, 0.7, 50, 0.8, 0.05}, {1, 2, 700, 0.5, 0},
    {1, 1, 0, 1, 0},      {1, 0.5, 3, 1, 0},          {5, 0, 0, 1, 0},           {1, 1, 0, 1, 0.3},
    {1, 1e-300, 0, 1, 0}, {0.5, 1e30, 2150, 0.99, 0}, {1, 1, 1, 0.5, 0},         {1, 1, 0, 1e-9, 0},
    {1, 3, IDS, 0.25, 1}, {1, 1, 900, 1, 0},
};

// The simulator is slow, so it gets fewer draws.
static const struct {
    Target target;
    int tp, dp;
    unsigned disabled_tunings;
    int requests;
} SETUPS[] = {
    {TARGET_CPU, 1, 1, 0, 10 * COUNT_OF(SETTINGS)},       {TARGET_CPU, 3, 2, 0, 4 * COUNT_OF(SETTINGS)},
    {TARGET_CUDA, 1, 1, 0, COUNT_OF(SETTINGS)},           {TARGET_CUDA, 3, 2, 0, 3},
    {TARGET_CUDA, 3, 2, 1U << TUNING_DEVICE_SAMPLING, 4},
};

// Some ids are forbidden. The last two make a logit NaN or infinite, and can only come from a prompt.
static const TensorSet *make_weights(Context *context) {
    uint64_t seed = 1;
    float *words = NEW_ARRAY(context, float, 2 * IDS), *head = random_floats(context, &seed, 2 * IDS),
          *bias = NEW_ARRAY(context, float, IDS);
    for (int id = 0; id < IDS; id++) {
        memcpy(&words[2 * id], SHARES[id % COUNT_OF(SHARES)], sizeof *SHARES);
        head[2 * id + 1] = roundf(2.4F * head[2 * id + 1]);
        bias[id] = id % 29 == 0 || id >= IDS - 2 ? -INFINITY : id % 2 ? 0.0F : -0.0F;
    }
    words[2 * (IDS - 1)] = NAN;
    words[2 * (IDS - 2)] = 2e38F;
    head[2 * (IDS - 3)] = 2;
    TensorSet *weights = tensor_set_create(context);
    tensor_set_add_memory(weights, "words.weight", DTYPE_F32, &(Extents){2, {IDS, 2}}, words);
    tensor_set_add_memory(weights, "head.weight", DTYPE_F32, &(Extents){2, {IDS, 2}}, head);
    tensor_set_add_memory(weights, "head.bias", DTYPE_F32, &(Extents){1, {IDS}}, bias);
    return weights;
}

static Generator *open_generator(Context *context, int setup) {
    Settings settings = settings_copy(context, NULL);
    settings.mesh = (Mesh){.tp = SETUPS[setup].tp, .dp = SETUPS[setup].dp};
    settings.strategy.disabled_tunings = SETUPS[setup].disabled_tunings;
    LoadedModel *model = model_open(context, "sampling.sg", (Bytes){SOURCE, strlen(SOURCE)}, NULL, &settings);
    return generator_create(context,
                            model_compile(model, settings_generation_recipe(&settings), SETUPS[setup].target),
                            (SessionOptions){.timeout = 60, .weights = make_weights(context)});
}

static void check_request(Context *context, Generator *generator, int request) {
    GenerateSettings settings = {.most_new_ids = NEW_IDS,
                                 .sampling = SETTINGS[request % COUNT_OF(SETTINGS)],
                                 .seed = (uint64_t)request};
    Ids texts[TEXTS] = {0};
    for (int text = 0; text < TEXTS; text++)
        for (int i = 0; i < 40; i++)
            VEC_PUSH(context, &texts[text], (i + text + request) % 41);
    generator_start(generator, &settings, texts, TEXTS);
    for (int token = 0; token < NEW_IDS; token++) {
        int64_t ids[TEXTS];
        generator_step(generator, ids);
        for (int text = 0; text < TEXTS; text++) {
            const char *name = format_string(context, "token %d of text %d", token, text);
            int64_t wanted =
                sample_id(context, &settings.sampling, generator_logits(generator, text, &(int64_t){0}), IDS,
                          &texts[text], random_key(settings.seed, name));
            if (ids[text] != wanted)
                throw_error(context, "in request %d, %s is %" PRId64 ", not %" PRId64, request, name,
                            ids[text], wanted);
            VEC_PUSH(context, &texts[text], wanted);
        }
    }
}

static void check_refusal(Context *context, Generator *generator, int64_t id, const Sampling *sampling) {
    Ids prompts[] = {{(int64_t[]){1}, 1, 1}, {&id, 1, 1}};
    generator_start(generator, &(GenerateSettings){.most_new_ids = 2, .sampling = *sampling}, prompts, 2);
    TRY (context)
        generator_step(generator, (int64_t[2]){0});
    else if (strstr(context_message(context), "new token 1 of prompt 2 are not finite"))
        return;
    throw_error(context, "the logits after id %" PRId64 " were not refused", id);
}

const char *check_sampling(Context *parent, int target) {
    for (int setup = 0; setup < COUNT_OF(SETUPS); setup++) {
        if (SETUPS[setup].target != (Target)target)
            continue;
        Context *context = context_quiet_child(parent);
        Generator *generator = open_generator(context, setup);
        check_refusal(context, generator, IDS - 1, &SETTINGS[0]);
        check_refusal(context, generator, IDS - 2, &SETTINGS[2]);
        for (int request = 0; request < SETUPS[setup].requests; request++)
            check_request(context, generator, request);
        context_destroy(context);
    }
    return NULL;
}
