// Sets options by name, and keeps their values alive.
#include "driver/options/settings.h"

struct SettingsMemory {
    Context *context;
    atomic_int users;
};

static bool parse_define(Context *context, const char *text, void *field) {
    char *value = format_string(context, "%s", text);
    Define define = {.name = strsep(&value, "=")};
    define.value = value;
    if (!value || !define.name[0])
        return false;
    Defines *defines = field;
    for (int i = 0; i < defines->count; i++) {
        if (strcmp(defines->items[i].name, define.name) != 0)
            continue;
        // A copy of the settings may be reading the earlier value.
        defines->items = duplicate(context, defines->items, (size_t)defines->capacity, sizeof define);
        defines->items[i] = define;
        return true;
    }
    VEC_PUSH(context, defines, define);
    return true;
}

static bool parse_outputs(Context *context, const char *text, void *field) {
    Names names = names_split(context, text, ", ");
    VEC_EACH (name, &names)
        VEC_PUSH(context, (Names *)field, *name);
    return names.count > 0;
}

static bool parse_stops(Context *context, const char *text, void *field) {
    Ids *stops = field, extended = *stops;
    if (strcmp(text, "none") == 0)
        extended = (Ids){0};
    else if (parse_id_list(context, text, &extended) || extended.count == stops->count)
        return false;
    *stops = extended;
    return true;
}

static bool parse_memory(Context *context, const char *text, void *field) {
    int64_t bytes = parse_bytes(context, text);
    if (bytes > 0)
        *(int64_t *)field = bytes;
    return bytes > 0;
}

static bool parse_launcher(Context *context, const char *text, void *field) {
    if (launcher_is_known(text))
        *(const char **)field = format_string(context, "%s", text);
    return launcher_is_known(text);
}

static bool parse_address(Context *context, const char *text, void *field) {
    return parse_endpoint(context, text, field);
}

static bool parse_config(Context *context, const char *text, void *field) {
    const char *path = format_string(context, "%s", text);
    *(Config *)field = config_parse(context, path, file_read(context, path, MAX_CONFIG_BYTES));
    return true;
}

#define IN_GENERATION(...) OPTION_IN(GenerateSettings, __VA_ARGS__)
#define IN_DRIVER(...) OPTION_IN(Settings, __VA_ARGS__)
const Option GENERATION_OPTIONS[] = {GENERATION_ROWS(IN_GENERATION){0}};
static const Option DRIVER_OPTIONS[] = {DRIVER_ROWS(IN_DRIVER){0}};

const OptionGroup OPTION_GROUPS[] = {
    {MESH_OPTIONS, offsetof(Settings, mesh)},
    {RECIPE_OPTIONS, offsetof(Settings, recipe)},
    {STRATEGY_OPTIONS, offsetof(Settings, strategy)},
    {SESSION_OPTIONS, offsetof(Settings, session)},
    {TRAINING_OPTIONS, offsetof(Settings, training)},
    {GENERATION_OPTIONS, offsetof(Settings, generation)},
    {DRIVER_OPTIONS, 0},
    {0},
};

static Settings defaults(void) {
    return (Settings){.target = TARGET_AUTO,
                      .config = config_defaults(),
                      .generation.sampling = {.repetition_penalty = 1, .top_p = 1},
                      .session.timeout = 600};
}

Settings settings_create(Context *context) {
    Settings settings = defaults();
    settings.memory = duplicate(context, &(SettingsMemory){context, 1}, 1, sizeof(SettingsMemory));
    return settings;
}

void settings_release(void *shared) {
    SettingsMemory *memory = shared;
    if (atomic_fetch_sub(&memory->users, 1) == 1)
        context_destroy(memory->context);
}

Settings settings_copy(Context *context, const Settings *original) {
    if (original && original->memory) {
        original->memory->users++;
        defer(context, settings_release, original->memory);
    }
    return original ? *original : defaults();
}

// A flag overrides the configuration, whichever comes first.
static void apply_config(Settings *settings) {
    const Config *config = &settings->config;
    if (!settings_give(settings, OPTION_ZERO)) {
        settings->origins[OPTION_ZERO] = config->zero >= 0 ? FROM_CONFIG : FROM_DEFAULT;
        settings->strategy.zero = config->zero >= 0 ? (int)config->zero : 0;
    }
    if (!settings_give(settings, OPTION_DTYPE)) {
        settings->origins[OPTION_DTYPE] = config->has_precision ? FROM_CONFIG : FROM_DEFAULT;
        settings->recipe.precision = config->training.precision;
    }
}

static void assign(Context *context, Settings *settings, const Option *option, const char *value,
                   void *home) {
    if (!option->value != !value)
        throw_usage(context, "%s %s", option->flag, value ? "takes no value" : "needs a value");
    if (!option_parse(context, option, value, home))
        throw_usage(context, "%s takes %s, not '%s'", option->flag, option_expected(context, option), value);
    settings->origins[option->id] = FROM_FLAG;
    if (option->id == OPTION_CONFIG)
        apply_config(settings);
    if (option->id == OPTION_GRAD)
        settings->recipe.gradient = GRADIENT_OF_OUTPUT;
    if (option->program != NOT_STORED && option->program != CHECKPOINT_KEEPS)
        VEC_PUSH(
            context, &settings->compiled_with,
            (OptionValue){option_name(option->flag), value ? format_string(context, "%s", value) : NULL});
}

void settings_set(Context *context, Settings *settings, const char *name, const char *value) {
    Suggestion suggestion = {.wanted = name};
    for (const OptionGroup *group = OPTION_GROUPS; group->options; group++) {
        const Option *option = option_find(group->options, name);
        if (option) {
            assign(context, settings, option, value, (char *)settings + group->offset);
            return;
        }
    }
    for (const OptionGroup *group = OPTION_GROUPS; group->options; group++)
        for (const Option *option = group->options; option->flag; option++)
            suggestion_offer(&suggestion, option_name(option->flag));
    throw_usage(context, "there is no option '%s'%s", name, suggestion_text(context, &suggestion));
}

Recipe settings_generation_recipe(const Settings *settings) {
    return (Recipe){settings->recipe.precision, .generates = true, .forbids_cache = settings->forbids_cache};
}

GenerateSettings settings_generation(Context *context, const Settings *settings) {
    GenerateSettings generation = settings->generation;
    if (!settings_give(settings, OPTION_MAX_NEW_TOKENS))
        throw_usage(context, "generate needs --max-new-tokens N");
    if (!settings_give(settings, OPTION_TEMPERATURE))
        generation.sampling.temperature = settings_give(settings, OPTION_TOP_K) ||
                                          settings_give(settings, OPTION_TOP_P) ||
                                          settings_give(settings, OPTION_MIN_P);
    generation.has_own_stops = settings_give(settings, OPTION_EOS);
    generation.seed = settings->session.seed;
    return generation;
}
