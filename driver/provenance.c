// Sees to it that the weights are those that the model was meant to have, and that it is the model that they
// were trained as.
#include "driver/driver.h"

static const Constants *constants_of(const LoadedModel *model) {
    return model->source ? &model->logical->model->constants : &model->executables.items[0]->constants;
}

const char *source_marked_pretrained(Context *context, const Graph *graph, const char *text) {
    if (constants_find(&graph->model->constants, PRETRAINED))
        return text;
    return format_string(context, "%s%s\n# It does not run without --weights.\nconst " PRETRAINED " = true\n",
                         text, ends_with(text, "\n") ? "" : "\n");
}

// A family's source is cited as FOLDER/<llama.sg>.
static bool is_in_family(const char *site) {
    return strstr(site, "/<") && strstr(site, ".sg>");
}

// An export's source and a program of a Hugging Face model show what they are even without the const.
bool model_is_pretrained(const LoadedModel *model) {
    Context *context = model->context;
    const char *stated = constants_find(constants_of(model), PRETRAINED);
    if (stated)
        return strcmp(stated, "false") != 0;
    if (!model->source) {
        VEC_EACH (step, &model->executables.items[0]->steps)
            if (is_in_family(step->site))
                return true;
        return false;
    }
    const char *folder = model_source_folder(context, model);
    if (!folder || strcmp(basename(model->path), MODEL_SOURCE) != 0)
        return false;
    const char *beside = path_in(context, folder, MODEL_WEIGHTS), *saved = model->settings.training.save;
    // A source that is trained into its own folder starts from drawn weights each time.
    return path_exists(beside) && !(saved && file_is_same(beside, path_in(context, saved, MODEL_WEIGHTS)));
}

void program_mark_pretrained(const LoadedModel *model, Executable *executable) {
    const Settings *settings = &model->settings;
    if ((settings->needs_weights ||
         (!settings->draws_weights && (model->folder || model_is_pretrained(model)))) &&
        !constants_find(&executable->constants, PRETRAINED))
        VEC_PUSH(model->context, &executable->constants, (Constant){PRETRAINED, "true"});
}

static bool is_defined(const Settings *settings, const char *name) {
    VEC_EACH (define, &settings->defines)
        if (strcmp(define->name, name) == 0)
            return true;
    return false;
}

static Bytes plain_run(Context *context, const LoadedModel *model) {
    Executable run = *model_compile(model_unsharded(context, model), (Recipe){0}, TARGET_CPU), *only = &run;
    run.constants.count = run.sharded_ops.count = 0;
    VEC_EACH (port, &run.parameters)
        port->initializer.deviation = 0;
    return program_encode(context, &(Executables){&only, 1, 1});
}

// A const such as a rate of dropout matters only to training, so a run compiles alike with either value.
static bool runs_alike(const LoadedModel *model, Defines trained_with) {
    LoadedModel trained = *model;
    trained.settings.defines = trained_with;
    TRY (model->context) {
        Context *work = context_scope(model->context);
        Bytes a = plain_run(work, model), b = plain_run(work, &trained);
        bool agrees = a.length == b.length && memcmp(a.data, b.data, a.length) == 0;
        context_destroy(work);
        return agrees;
    }
    require_answer(model->context);
    return false;
}

// A const such as the number of heads changes the model, but no shape.
static void require_constants(const LoadedModel *model, const Provenance *provenance, const char *origin) {
    Context *context = model->context;
    Text remedy = {.context = context}, insisting = {.context = context};
    Defines trained_with = {0}; // the model's own, and then the checkpoint's consts that differ
    VEC_EACH (define, &model->settings.defines)
        VEC_PUSH(context, &trained_with, *define);
    VEC_EACH (constant, constants_of(model)) {
        const char *saved = json_string_value(json_object_get(provenance->constants, constant->name));
        if (!saved || strcmp(saved, constant->value) == 0 || strcmp(constant->name, PRETRAINED) == 0 ||
            is_defined(&model->settings, constant->name))
            continue;
        VEC_PUSH(context, &trained_with, (Define){constant->name, saved});
        text_printf(&remedy, " -D %s=%.200s", constant->name, saved);
        text_printf(&insisting, " -D %s=%s", constant->name, constant->value);
    }
    if (remedy.length && !(model->source && runs_alike(model, trained_with)))
        throw_error(context,
                    "%s was trained with other consts than %s has; %s%s, or give%s if the change is meant",
                    origin, model->path, model->source ? "give" : "compile its source with",
                    text_string(&remedy), text_string(&insisting));
}

// Its config.json says what the model is, as it does for transformers.
static bool is_own_config(const LoadedModel *model, const char *origin) {
    Context *context = model->context;
    return model->source && is_in_family(model->source->path) &&
           file_is_same(origin, path_in(context, path_folder(context, model->source->path), MODEL_WEIGHTS));
}

static void take_provenance(const LoadedModel *model, SessionOptions *options) {
    Provenance provenance = checkpoint_provenance(model->context, options->weights);
    if (!provenance.constants)
        return;
    const char *origin = provenance.origin;
    const CompressionSummary *compression =
        model->source ? &model->logical->model->compression : &model->executables.items[0]->compression;
    // A checkpoint that records it only in its state may have been trained with keys that are now refused,
    // and no configuration matches it then.
    if (!compression->fingerprint || !settings_give(&model->settings, OPTION_STEP) ||
        provenance.is_in_weights)
        provenance_require_compression(model->context, &provenance, compression->fingerprint);
    bool is_teacher = compression->teacher_mark && !provenance.compression;
    if (!is_teacher && !is_own_config(model, origin))
        require_constants(model, &provenance, origin);
    if (provenance.compression && !settings_give(&model->settings, OPTION_STEP))
        options->step = provenance.updates;
}

json_t *export_metadata(Context *context, const LoadedModel *model, const TensorSet *weights) {
    bool sets_consts = false;
    VEC_EACH (constant, constants_of(model))
        sets_consts |= is_defined(&model->settings, constant->name);
    if (!weights || (!sets_consts && !checkpoint_provenance(context, weights).constants))
        return NULL;
    json_t *values = constants_record(context, constants_of(model));
    const char *text =
        json_text(context, own_json(context, json_pack("{s:O}", "constants", values)), JSON_COMPACT);
    return own_json(context, json_pack("{s:s}", KEY_MODEL, text));
}

void model_check_weights(const LoadedModel *model, SessionOptions *options) {
    bool draws = model->settings.draws_weights;
    if (options->weights && draws)
        throw_usage(model->context, "--random-weights cannot go with --weights");
    if (options->weights)
        take_provenance(model, options);
    else if (!draws && model_is_pretrained(model))
        throw_usage(model->context,
                    "%s is a pretrained model, and holds no weights; give them with --weights, or draw them "
                    "from --seed with --random-weights",
                    model->path);
}
