// Opens models for the targets, and asks them for all that needs no C compiler.
#include "tests/fuzz/fuzz.h"

#include "support/file.h"

extern const EmbeddedFile fuzz_models[];

static bool is_harmless(const char *name) {
    static const char *const names[] = {
        "tp",         "dp",        "rank",      "zero", "dtype",      "sequence-parallel",
        "no-rewrite", "tf32",      "no-tuning", "auto", "devices",    "memory",
        "device",     "D",         "fetch",     "grad", "training",   "for",
        "optimizer",  "recompute", "batch",     "step", "accumulate", "no-cache",
        "shuffle"};
    for (int i = 0; i < COUNT_OF(names); i++)
        if (strcmp(names[i], name) == 0)
            return true;
    return false;
}

static void release_error(void *error) {
    shardc_error_free(error);
}

void rethrow(Context *context, shardc_error *error) {
    if (!error)
        return;
    defer(context, release_error, error);
    throw_message(context, shardc_error_status(error) == SHARDC_BAD_USAGE ? STATUS_USAGE : STATUS_FAILED,
                  shardc_error_message(error));
}

static void release_options(void *options) {
    shardc_options_free(options);
}

shardc_options *fuzz_options(Context *context, const char *line) {
    shardc_options *options = NULL;
    rethrow(context, shardc_options_create(&options));
    defer(context, release_options, options);
    // Otherwise a plan would measure this machine, and look for a GPU.
    rethrow(context, shardc_options_set(options, "machine", "h100"));
    rethrow(context, shardc_options_set(options, "device", "cpu"));
    char *words = format_string(context, "%s", line);
    for (char *value; words && !starts_with(words, FUZZ_REFUSAL) && (value = strsep(&words, " "));) {
        const char *name = strsep(&value, "=");
        if (is_harmless(name))
            rethrow(context, shardc_options_set(options, name, value));
    }
    if (options->settings.devices > FUZZ_MOST_RANKS || options->settings.target == TARGET_AUTO)
        throw_error(context, "these options are not fuzzed");
    return options;
}

static void release_model(void *model) {
    shardc_model_free(model);
}

shardc_model *fuzz_open_model(Context *context, const char *path, const shardc_options *options) {
    shardc_model *model = NULL;
    rethrow(context, shardc_model_open(path, options, &model));
    defer(context, release_model, model);
    return model;
}

const char *fuzz_model_text(const char *name) {
    const EmbeddedFile *file = fuzz_models;
    while (strcmp(file->name, name) != 0)
        file++;
    return file->text;
}

static void compile_step(Context *context, void *model) {
    (void)context;
    model_compile(model, (Recipe){.trains = true, .optimizer = OPTIMIZER_ADAMW}, TARGET_CPU);
}

const Executable *fuzz_training_step(const char *name) {
    static shardc_model *model;
    if (!model)
        fuzz_require(!shardc_model_from_text(name, fuzz_model_text(name), NULL, &model) &&
                         context_try(model->loaded->context, compile_step, model->loaded) == STATUS_OK,
                     "the target's own model compiles");
    fuzz_require(strcmp(model->loaded->path, name) == 0, "a process has one target");
    return model->loaded->executables.items[0];
}

void fuzz_inspect_model(Context *context, shardc_model *model) {
    const Settings *settings = &model->loaded->settings;
    const char *text = NULL;
    if (model->loaded->source && model->loaded->logical->ops.count > FUZZ_MOST_OPS)
        return;
    if (model->loaded->source) {
        rethrow(context, shardc_model_emit(model, "ir", &text));
        rethrow(context, shardc_model_emit(model, "dot", &text));
    }
    // The plan of a source compiles its step, and prints the kernels for the device.
    if (!model->loaded->source ||
        !(settings_are_for(settings, PURPOSE_TRAINING) || settings_are_for(settings, PURPOSE_GENERATION)))
        rethrow(context, shardc_model_json(model, "final", &text));
    if (!model->loaded->source) {
        rethrow(context, shardc_model_json(model, "shard", &text));
        rethrow(context, shardc_model_emit(model, settings->target == TARGET_CUDA ? "cuda" : "c", &text));
    }
    Mesh mesh = settings->mesh;
    if (mesh.tp > FUZZ_MOST_RANKS || mesh.dp > FUZZ_MOST_RANKS)
        return;
    rethrow(context, shardc_model_plan(model, "text", NULL, &text));
    rethrow(context, shardc_model_plan(model, "json", NULL, &text));
}
