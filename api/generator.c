#include "api/internal.h"

struct shardc_generator {
    Context *context;
    const Settings *settings; // the model's
    Generator *generator;
    GenerationConfig config;
    Context *prompts; // of the last start
};

shardc_error *shardc_generator_create(shardc_model *model, const shardc_tensors *weights,
                                      shardc_generator **generator) {
    const Settings *settings = &model->loaded->settings;
    Call call = {.job = settings->session.job};
    SessionSetup setup = {0};
    *generator = NULL;
    ATTEMPT (&call, model->loaded->context)
        setup = prepare_generation(model->loaded, set_of(weights));
    ATTEMPT_NEW (&call, settings->on_notice, settings->user) {
        shardc_generator *created = NEW(call.context, shardc_generator);
        *created =
            (shardc_generator){call.context, settings,
                               .generator = generator_create(call.context, setup.executable, setup.options)};
        created->config = find_generation_config(call.context, model->loaded, setup.options.weights);
        *generator = created;
    }
    return call.error;
}

static const Ids *checked_prompts(shardc_generator *generator, const shardc_prompt *prompts, int count) {
    Context *context = generator->context;
    if (count < 1 || count > MAX_PROMPTS)
        throw_usage(context, "generation takes from 1 to %d prompts, not %d", MAX_PROMPTS, count);
    Ids *checked = NEW_ARRAY(context_renew(context, &generator->prompts), Ids, count);
    for (int i = 0; i < count; i++) {
        if (prompts[i].count < 1 || prompts[i].count > MAX_SEQUENCE_IDS)
            throw_usage(context, "a prompt has from 1 to %d ids, not %lld", MAX_SEQUENCE_IDS,
                        (long long)prompts[i].count);
        checked[i] = (Ids){(int64_t *)prompts[i].ids, (int)prompts[i].count, 0};
    }
    return checked;
}

shardc_error *shardc_generator_start(shardc_generator *generator, const shardc_options *options,
                                     const shardc_prompt *prompts, int count) {
    Call call = {.job = generator->settings->session.job};
    ATTEMPT (&call, generator->context) {
        generator_end(generator->generator);
        GenerateSettings settings = generation_settings(
            call.context, options ? &options->settings : generator->settings, &generator->config);
        generator_start(generator->generator, &settings, checked_prompts(generator, prompts, count), count);
    }
    return call.error;
}

shardc_error *shardc_generator_next(shardc_generator *generator, int64_t *ids, int *extended) {
    Call call = {.job = generator->settings->session.job};
    *extended = 0;
    ATTEMPT (&call, generator->context)
        *extended = generator_step(generator->generator, ids);
    return call.error;
}

// It has no way to return an error, so that becomes a notice.
const float *shardc_generator_logits(const shardc_generator *generator, int prompt, int64_t *count) {
    Call call = {.job = generator->settings->session.job};
    const float *volatile logits = NULL;
    ATTEMPT (&call, generator->context)
        logits = generator_logits(generator->generator, prompt, count);
    if (call.error)
        notify(generator->context, "cannot fetch the logits: %s", shardc_error_message(call.error));
    shardc_error_free(call.error);
    return logits;
}

shardc_positions shardc_generator_positions(const shardc_generator *generator) {
    PositionCounts counts = generator_counts(generator->generator);
    return (shardc_positions){counts.reused, counts.computed, counts.padding};
}

shardc_error *shardc_generator_save_trace(shardc_generator *generator, const char **table) {
    return save_trace_of(generator->context, generator_session(generator->generator), table);
}

void shardc_generator_free(shardc_generator *generator) {
    if (generator)
        context_destroy(generator->context);
}
