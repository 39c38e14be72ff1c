#include "driver/driver.h"

// A path tells of this machine, so an option that may be one is left out.
static void add_flag(Text *flags, OptionValue given) {
    for (const OptionGroup *group = OPTION_GROUPS; group->options; group++) {
        const Option *option = option_find(group->options, given.name);
        if (option && (option->id == OPTION_MACHINE ? machine_is_built_in(flags->context, given.value)
                                                    : !option->is_path))
            text_printf(flags, "%s%s%s\n", option->flag, given.value ? " " : "",
                        given.value ? given.value : "");
    }
}

// The rest of a configuration may hold paths and secrets, so what it says of a program becomes flags.
static const char *kept_config(Context *context, const Settings *settings, Text *flags) {
    const Config *config = &settings->config;
    if (settings->origins[OPTION_DTYPE] == FROM_CONFIG)
        text_printf(flags, "--dtype %s\n", dtype_name(settings->recipe.precision));
    if (settings->origins[OPTION_ZERO] == FROM_CONFIG)
        text_printf(flags, "--zero %d\n", settings->strategy.zero);
    if (config->has_optimizer && settings_are_for(settings, PURPOSE_TRAINING) &&
        !settings_give(settings, OPTION_OPTIMIZER))
        text_printf(flags, "--optimizer %s\n", optimizer_name(config->training.optimizer));
    if (!config->compression.fingerprint)
        return "";
    text_add(flags, "--config config.json\n");
    json_t *kept =
        json_pack("{s:O}", "compression_training", json_object_get(config->json, "compression_training"));
    return format_string(context, "%s\n", json_text(context, own_json(context, kept), JSON_INDENT(2)));
}

void program_keep_source(const LoadedModel *model, Executable *executable) {
    Context *context = model->context;
    CompiledFrom *from = &executable->compiled_from;
    Text flags = {.context = context};
    VEC_EACH (given, &model->settings.compiled_with)
        add_flag(&flags, *given);
    text_add(&flags, model->plan ? "--plan plan.sg\n" : "");
    from->config = kept_config(context, &model->settings, &flags);
    from->options = text_string(&flags);
    from->plan = model->plan ? model->plan->text : "";
    from->source = constants_find(&executable->constants, PRETRAINED)
                       ? source_marked_pretrained(context, model->logical, model->source->text)
                       : model->source->text;
}

const char *program_kept_text(const LoadedModel *model, const char *kind) {
    const CompiledFrom *from = &model->executables.items[0]->compiled_from;
    const char *const kinds[] = {"source", "options", "plan", "config"}, *const texts[] = {
                                                                             from->source, from->options,
                                                                             from->plan, from->config};
    for (int i = 0; i < COUNT_OF(kinds); i++) {
        if (strcmp(kind, kinds[i]) != 0)
            continue;
        if (!from->source || !from->source[0])
            throw_usage(model->context, "%s keeps no %s, since shardc 0.1 compiled it", model->path, kind);
        return texts[i];
    }
    return NULL;
}
