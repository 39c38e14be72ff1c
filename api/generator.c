#include "api/internal.h"

#include "runtime/io/model_folder.h"
#include "support/names.h"

struct shardc_generator {
    Context *context;
    const shardc_model *model;
    Generator *generator;
    Context *prompts;             // of the last start
    Ids end_tokens;               // of the folder
    const char *end_tokens_error; // why they are unknown, which matters only to a request without --eos
};

typedef struct {
    shardc_model *model;
    const shardc_tensors *weights;
    const Executable *executable;
    SessionOptions options;
    Ids end_tokens;
    shardc_generator *handle;
} Creation;

typedef struct {
    shardc_generator *handle;
    const Settings *settings;
    const shardc_prompt *prompts;
    int count;
} Start;

typedef struct {
    Generator *generator;
    int64_t *ids;
    int extended;
} Advance;

static void compile(Context *context, void *argument) {
    Creation *creation = argument;
    shardc_model *model = creation->model;
    const Names *fetched = &model->settings.fetch;
    if (fetched->count && !names_contain(fetched, OUTPUT_LOGITS))
        throw_usage(context, "generation needs the output '" OUTPUT_LOGITS "', which --fetch leaves out");
    creation->executable =
        model_compile(model, settings_generation_recipe(&model->settings), model_target(model));
    creation->options = model_session_options(model, creation->weights);
    model_report_schedule(model, creation->executable, creation->options.step);
    if (!creation->options.weights && creation->executable->parameters.count)
        notify(context, "without --weights, the weights are drawn from --seed, so the text means nothing");
}

// A text ends as the weights were trained to end it, so their folder comes before the model's.
static void find_end_tokens(Context *context, void *argument) {
    Creation *creation = argument;
    Names homes = model_homes(context, creation->model, creation->options.weights, NULL);
    for (int i = 0; i < homes.count && creation->end_tokens.count == 0; i++)
        creation->end_tokens = folder_end_tokens(context, homes.items[i]);
}

static void create(Context *context, void *argument) {
    Creation *creation = argument;
    shardc_generator created = {context, creation->model,
                                .generator =
                                    generator_create(context, creation->executable, creation->options)};
    if (!context_probe(context, find_end_tokens, creation))
        created.end_tokens_error = format_string(context, "%s", context_reason(context));
    created.end_tokens = creation->end_tokens;
    creation->handle = duplicate(context, &created, 1, sizeof created);
}

shardc_error *shardc_generator_create(shardc_model *model, const shardc_tensors *weights,
                                      shardc_generator **generator) {
    Creation creation = {model, .weights = weights};
    shardc_error *error = attempt_together(model->settings.session.job, model->context, compile, &creation);
    if (!error)
        error = attempt_new_together(model, create, &creation);
    *generator = creation.handle;
    return error;
}

static void start(Context *context, void *argument) {
    const Start *call = argument;
    generator_end(call->handle->generator);
    GenerateSettings settings = settings_generation(context, call->settings);
    if (!settings.has_own_stops && call->handle->end_tokens_error)
        throw_error(context, "%s; correct it, or give --eos", call->handle->end_tokens_error);
    if (!settings.has_own_stops)
        settings.stops = call->handle->end_tokens;
    if (call->count < 1 || call->count > MAX_PROMPTS)
        throw_usage(context, "generation takes from 1 to %d prompts, not %d", MAX_PROMPTS, call->count);
    Ids *prompts = NEW_ARRAY(context_renew(context, &call->handle->prompts), Ids, call->count);
    for (int i = 0; i < call->count; i++) {
        shardc_prompt prompt = call->prompts[i];
        if (prompt.count < 1 || prompt.count > MAX_TEXT_IDS)
            throw_usage(context, "a prompt has from 1 to %d ids, not %lld", MAX_TEXT_IDS,
                        (long long)prompt.count);
        prompts[i] = (Ids){(int64_t *)prompt.ids, (int)prompt.count, 0};
    }
    generator_start(call->handle->generator, &settings, prompts, call->count);
}

shardc_error *shardc_generator_start(shardc_generator *generator, const shardc_options *options,
                                     const shardc_prompt *prompts, int count) {
    const Settings *settings = options ? &options->settings : &generator->model->settings;
    return attempt_together(generator->model->settings.session.job, generator->context, start,
                            &(Start){generator, settings, prompts, count});
}

static void step(Context *context, void *argument) {
    (void)context;
    Advance *call = argument;
    call->extended = generator_step(call->generator, call->ids);
}

shardc_error *shardc_generator_next(shardc_generator *generator, int64_t *ids, int *extended) {
    Advance call = {generator->generator, ids, 0};
    shardc_error *error =
        attempt_together(generator->model->settings.session.job, generator->context, step, &call);
    *extended = call.extended;
    return error;
}

const float *shardc_generator_logits(const shardc_generator *generator, int prompt, int64_t *count) {
    return generator_logits(generator->generator, prompt, count);
}

shardc_error *shardc_generator_save_trace(shardc_generator *generator, const char **table) {
    return save_trace_of(generator->context, generator_session(generator->generator), table);
}

void shardc_generator_free(shardc_generator *generator) {
    if (generator)
        context_destroy(generator->context);
}
