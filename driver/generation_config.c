// What a model's folders say about generation, as transformers reads them.
#include "driver/driver.h"

#include "support/json.h"

// What transformers samples with where nothing says otherwise.
static const Sampling USUAL_SAMPLING = {.repetition_penalty = 1, .temperature = 1, .top_k = 50, .top_p = 1};

typedef struct {
    const char *key;
    const char *option; // NULL if shardc cannot apply it
    double neutral;     // then the number that changes nothing, or NaN
} SamplingKey;

// All that change which ids transformers draws. It ignores keys that it does not know.
static const SamplingKey KEYS[] = {
    {"repetition_penalty", .option = "repetition-penalty"},
    {"temperature", .option = "temperature"},
    {"top_k", .option = "top-k"},
    {"top_p", .option = "top-p"},
    {"min_p", .option = "min-p"},
    {"bad_words_ids", .neutral = NAN},
    {"begin_suppress_tokens", .neutral = NAN},
    {"constraints", .neutral = NAN},
    {"dola_layers", .neutral = NAN},
    {"encoder_no_repeat_ngram_size", .neutral = 0},
    {"encoder_repetition_penalty", .neutral = 1},
    {"epsilon_cutoff", .neutral = 0},
    {"eta_cutoff", .neutral = 0},
    {"exponential_decay_length_penalty", .neutral = NAN},
    {"force_words_ids", .neutral = NAN},
    {"forced_bos_token_id", .neutral = NAN},
    {"forced_eos_token_id", .neutral = NAN},
    {"guidance_scale", .neutral = 1},
    {"min_length", .neutral = 0},
    {"min_new_tokens", .neutral = 0},
    {"no_repeat_ngram_size", .neutral = 0},
    {"num_beams", .neutral = 1},
    {"sequence_bias", .neutral = NAN},
    {"suppress_tokens", .neutral = NAN},
    {"token_healing", .neutral = NAN},
    {"top_h", .neutral = NAN},
    {"typical_p", .neutral = 1},
    {"watermarking_config", .neutral = NAN},
};

void copy_sampling_keys(Context *context, const json_t *config, json_t *copy) {
    for (const SamplingKey *row = KEYS; row < KEYS + COUNT_OF(KEYS); row++) {
        json_t *value = json_object_get(config, row->key);
        if (value && !json_is_null(value))
            add_member(context, copy, row->key, json_incref(value));
    }
}

// A sequence ends as the weights were trained to end it, so their folder comes before the model's.
static void find_stops(Context *context, const Names *homes, GenerationConfig *config) {
    for (int i = 0; i < homes->count && config->stops.count == 0; i++)
        config->stops = folder_end_tokens(context, homes->items[i]);
}

static void find_sampling(Context *context, const Names *homes, GenerationConfig *config) {
    config->sampling = own_json(context, json_object());
    for (int i = 0; i < homes->count && json_object_size(config->sampling) == 0; i++) {
        const char *path = path_in(context, homes->items[i], GENERATION_CONFIG);
        if (!path_exists(path))
            path = path_in(context, homes->items[i], HUB_CONFIG);
        if (!path_exists(path) || model_part(context, path) == PART_NONE)
            continue;
        config->path = path;
        copy_sampling_keys(context, parse_json_object(context, json_file_text(context, path), path),
                           config->sampling);
    }
}

// Gives the reason if it fails, and else NULL.
static const char *try_finding(Context *context, const LoadedModel *model, const TensorSet *weights,
                               void find(Context *, const Names *, GenerationConfig *),
                               GenerationConfig *config) {
    TRY (context) {
        Names homes = model_homes(context, model, weights, NULL);
        find(context, &homes, config);
        return NULL;
    }
    require_answer(context);
    return format_string(context, "%s", context_reason(context));
}

GenerationConfig find_generation_config(Context *context, const LoadedModel *model,
                                        const TensorSet *weights) {
    GenerationConfig config = {0};
    config.stops_error = try_finding(context, model, weights, find_stops, &config);
    config.sampling_error = try_finding(context, model, weights, find_sampling, &config);
    return config;
}

static bool changes_nothing(const SamplingKey *row, const json_t *value) {
    return json_is_false(value) || (json_is_array(value) && json_array_size(value) == 0) ||
           (json_is_number(value) && json_number_value(value) == row->neutral);
}

// The value is read as its option's, so that both take the same.
static void apply_key(Context *context, const Settings *settings, const GenerationConfig *config,
                      const SamplingKey *row, GenerateSettings *generation) {
    const json_t *value = json_object_get(config->sampling, row->key);
    const char *text =
        value ? json_text(context, value, JSON_ENCODE_ANY | JSON_REAL_PRECISION(DBL_DIG)) : NULL;
    if (!row->option) {
        if (value && !changes_nothing(row, value))
            throw_error(
                context,
                "%s: %s is %.60s, which shardc cannot apply; remove that key, or give options such as "
                "--temperature in place of --sample",
                config->path, row->key, text);
        return;
    }
    const Option *option = option_find(GENERATION_OPTIONS, row->option);
    if (settings_give(settings, option->id))
        memcpy(option_field(option, generation), option_field(option, &settings->generation), option->size);
    else if (value && !option_parse(context, option, text, generation))
        throw_error(context, "%s: %s is %.60s, but it takes %s; correct it, or give %s", config->path,
                    row->key, text, option_expected(context, option), option->flag);
}

static void apply_sampling(Context *context, const Settings *settings, const GenerationConfig *config,
                           GenerateSettings *generation) {
    if (config->sampling_error)
        throw_error(context, "%s; correct it, or give options such as --temperature in place of --sample",
                    config->sampling_error);
    if (!config->path)
        notify(context,
               "no folder of the model or its weights has a " GENERATION_CONFIG ", so --sample takes "
               "transformers' defaults, --temperature 1 and --top-k 50, for what no option gives");
    Context *work = context_child(context);
    generation->sampling = USUAL_SAMPLING;
    for (const SamplingKey *row = KEYS; row < KEYS + COUNT_OF(KEYS); row++)
        apply_key(work, settings, config, row, generation);
    context_destroy(work);
}

GenerateSettings generation_settings(Context *context, const Settings *settings,
                                     const GenerationConfig *config) {
    GenerateSettings generation = settings_generation(context, settings);
    if (settings->samples)
        apply_sampling(context, settings, config, &generation);
    if (generation.has_own_stops)
        return generation;
    if (config->stops_error)
        throw_error(context, "%s; correct it, or give --eos", config->stops_error);
    generation.stops = config->stops;
    return generation;
}
