#include "driver/self_check/self_check.h"

#include "report/report.h"

static const Source *kept_text(Context *context, const char *path, const char *text) {
    return source_create(context, path, (Bytes){text, strlen(text)});
}

// The options that shape the graph come from the program's list. The rest is as the program has it, since the
// planner might now choose otherwise.
static LoadedModel *open_kept_source(const LoadedModel *model, const Executable *held) {
    Context *context = context_quiet_child(model->context);
    const CompiledFrom *from = &held->compiled_from;
    const char *source = program_kept_text(model, "source");
    Settings settings = settings_copy(context, NULL);
    Names lines = names_split(context, from->options, "\n");
    VEC_EACH (line, &lines) {
        char *value = format_string(context, "%s", *line);
        const char *flag = strsep(&value, " ");
        if (strcmp(flag, "-D") == 0 || strcmp(flag, "--fetch") == 0)
            settings_set(context, &settings, option_name(flag), value);
    }
    if (from->config[0])
        settings.config = config_parse(context, "config.json", (Bytes){from->config, strlen(from->config)});
    settings.mesh = held->mesh;
    settings.strategy = model->settings.strategy;
    settings.recipe.precision = held->recipe.precision;
    Text styles = {.context = context};
    print_shard_lines(&styles, held);
    return model_open(context, model->path, (Bytes){source, strlen(source)},
                      kept_text(context, "plan.sg", text_string(&styles)), &settings);
}

static Executable *compile_again(LoadedModel *model, LoadedModel *source, const Executable *held) {
    Context *context = model->context;
    Executable *executable = model_compile(source, held->recipe, held->target);
    if (executable->dims.count != held->dims.count)
        throw_error(context, "the source that %s keeps gives another program; compile it again", model->path);
    // These hold what -D has given, and the mark of a pretrained model.
    executable->dims = held->dims;
    executable->constants = held->constants;
    executable->compiled_from = held->compiled_from;
    if (model->settings.fetch.count && recipe_purpose(&held->recipe) == PURPOSE_RUN)
        program_select_outputs(context, executable, &model->settings.fetch);
    return executable;
}

static const Executable *replace_programs(LoadedModel *model, const Executable *executable, unsigned tunings,
                                          const char *names) {
    Context *context = model->context;
    bool compiles = tunings & ~option_find(STRATEGY_OPTIONS, "no-tuning")->run_time_bits;
    LoadedModel *source = compiles ? open_kept_source(model, executable) : NULL;
    Executables replaced = {0};
    const Executable *wanted = NULL;
    VEC_EACH (held, &model->executables) {
        Executable *own =
            source ? compile_again(model, source, *held) : duplicate(context, *held, 1, sizeof **held);
        own->strategy.disabled_tunings |= tunings;
        own->compiled_from.options =
            format_string(context, "%s--no-tuning %s\n", own->compiled_from.options, names);
        VEC_PUSH(context, &replaced, own);
        wanted = *held == executable ? own : wanted;
    }
    model->executables = replaced;
    return wanted;
}

static const Executable *compile_without(LoadedModel *model, const Executable *executable, unsigned tunings) {
    Settings *settings = &model->settings;
    Context *context = model->context;
    Text names = {.context = context};
    for (Tuning tuning = 0; tuning < TUNINGS; tuning++)
        if (tunings >> tuning & 1)
            text_printf(&names, "%s%s", names.length ? "," : "", TUNING_NAMES[tuning]);
    // The list is shared with other copies of the settings, so it must not grow in place.
    settings->compiled_with.capacity = settings->compiled_with.count;
    settings_set(context, settings, "no-tuning", text_string(&names));
    if (!model->source)
        return replace_programs(model, executable, tunings, text_string(&names));
    model->executables = (Executables){0};
    model_shard(model);
    return model_compile(model, executable->recipe, executable->target);
}

// A failure leaves the model as it was, so that the next call meets the same verdict.
const Executable *model_fall_back(LoadedModel *model, const Executable *executable, unsigned tunings) {
    const LoadedModel before = *model;
    TRY (model->context)
        return compile_without(model, executable, tunings);
    *model = before;
    if (model->source)
        model->logical->model->strategy = before.settings.strategy;
    throw_message(model->context, STATUS_FAILED, context_message(model->context));
}
