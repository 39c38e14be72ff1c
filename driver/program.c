// A model that is a compiled program: checks the options against it, and finds what it holds.
#include "driver/driver.h"

static void apply_define(const LoadedModel *model, Executable *program, const Define *define) {
    Context *context = model->context;
    Suggestion suggestion = {.wanted = define->name};
    VEC_EACH (dim, &program->dims) {
        suggestion_offer(&suggestion, dim->name);
        if (strcmp(dim->name, define->name) != 0)
            continue;
        if (!parse_integer(define->value, &dim->preset) || dim->preset < 0)
            throw_usage(context, "the dim %s takes a whole number, not '%s'", dim->name, define->value);
        return;
    }
    VEC_EACH (constant, &program->constants) {
        suggestion_offer(&suggestion, constant->name);
        if (strcmp(constant->name, define->name) != 0)
            continue;
        if (strcmp(constant->value, constant_spelling(context, define->value)) != 0)
            throw_usage(context, "%s was compiled with %s = %s, so -D %s=%s cannot apply", model->path,
                        constant->name, constant->value, define->name, define->value);
        return;
    }
    throw_usage(context, "%s has no const or dim '%s'%s", model->path, define->name,
                suggestion_text(context, &suggestion));
}

// `given` and `held` are the same member of the settings and of the program.
static void require_same(const LoadedModel *model, const Option *option, const void *given,
                         const void *held) {
    Context *context = model->context;
    const Settings *settings = &model->settings;
    if (option->syntax == SYNTAX_BITS) {
        unsigned added = *(unsigned *)option_field(option, given) & ~*(unsigned *)option_field(option, held) &
                         ~option->run_time_bits;
        // Where some bits can still apply, the message names one that cannot.
        if (added)
            throw_usage(context, "%s is already compiled, so %s%s%s cannot apply", model->path, option->flag,
                        option->run_time_bits ? " " : "",
                        option->run_time_bits ? option->names[__builtin_ctz(added)] : "");
        return;
    }
    const char *wanted = option_text(context, option, given), *compiled = option_text(context, option, held);
    if (strcmp(wanted, compiled) == 0)
        return;
    if (option->syntax == SYNTAX_SWITCH)
        throw_usage(context, "%s was compiled without %s", model->path, option->flag);
    bool is_flag = settings_give(settings, option->id);
    throw_usage(context, "%s was compiled for %s %s, not %s%s%s", model->path, option->flag, compiled, wanted,
                is_flag ? "" : " as in ", is_flag ? "" : settings->config.path);
}

// Checks the options that a program fixes, and gives it the values of those that it leaves open.
static void apply_options(const LoadedModel *model, const Option *options, const void *given, void *held) {
    for (const Option *option = options; option->flag; option++) {
        // Without replicas there is nothing to split, whatever the stage.
        bool is_idle = option->id == OPTION_ZERO && model->executables.items[0]->mesh.dp == 1;
        if (!settings_state(&model->settings, option->id) || is_idle)
            continue;
        if (option->program == PROGRAM_FIXES)
            require_same(model, option, given, held);
        if (option->syntax == SYNTAX_BITS)
            *(unsigned *)option_field(option, held) |= *(unsigned *)option_field(option, given);
        else if (option->program == PROGRAM_PRESETS)
            memcpy(option_field(option, held), option_field(option, given), option->size);
    }
}

static void require_applicable(const LoadedModel *model, const Executable *program) {
    const Settings *settings = &model->settings;
    if (settings->target != TARGET_AUTO)
        program_require_target(model, (Target)settings->target);
    uint64_t compression = settings->config.compression.fingerprint;
    if (compression && compression != program->compression.fingerprint)
        throw_usage(model->context, "%s was compiled %s %s; compile its source with that --config",
                    model->path,
                    program->compression.fingerprint ? "for another compression_training than that of"
                                                     : "without the compression_training of",
                    settings->config.path);
    for (const OptionGroup *group = OPTION_GROUPS; group->options; group++)
        for (const Option *option = group->options; option->flag; option++)
            if (option->program == PROGRAM_REFUSES && settings_give(settings, option->id))
                throw_usage(model->context, "%s is already sharded, so %s cannot apply", model->path,
                            option->flag);
}

void program_require_target(const LoadedModel *model, Target target) {
    Target compiled = model->executables.items[0]->target;
    if (compiled != target)
        throw_usage(model->context, "%s was compiled for the %s device, not for %s", model->path,
                    target_name(compiled), target_name(target));
}

void program_load(LoadedModel *model, Bytes bytes) {
    Settings *settings = &model->settings;
    model->executables = program_decode(model->context, model->path, bytes);
    const Executable *first = model->executables.items[0];
    VEC_EACH (executable, &model->executables) {
        apply_options(model, MESH_OPTIONS, &settings->mesh, &(*executable)->mesh);
        apply_options(model, RECIPE_OPTIONS, &settings->recipe, &(*executable)->recipe);
        apply_options(model, STRATEGY_OPTIONS, &settings->strategy, &(*executable)->strategy);
    }
    require_applicable(model, first);
    settings->mesh = first->mesh;
    settings->strategy = first->strategy;
    settings->target = (int)first->target;
    settings->recipe.precision = first->recipe.precision;
    settings->origins[OPTION_DTYPE] = FROM_PROGRAM;
    VEC_EACH (executable, &model->executables) {
        VEC_EACH (define, &settings->defines)
            apply_define(model, *executable, define);
        if (settings->fetch.count && recipe_purpose(&(*executable)->recipe) == PURPOSE_RUN)
            program_select_outputs(model->context, *executable, &settings->fetch);
    }
}

// The flags of `compile` that give it.
static const char *recipe_flags(Context *context, const Recipe *recipe) {
    if (recipe->trains) {
        Text text = {.context = context};
        text_printf(&text, "--for train --optimizer %s", optimizer_name(recipe->optimizer));
        print_recompute_flags(&text, recipe);
        return text_string(&text);
    }
    if (recipe->generates)
        return recipe->forbids_cache ? "--for generate --no-cache" : "--for generate";
    bool differentiates = recipe->gradient == GRADIENT_OF_OUTPUT;
    return format_string(context, "--for run%s%s%s", differentiates ? " --grad " : "",
                         differentiates ? recipe->differentiated : "",
                         recipe->drops_out ? " --training" : "");
}

static bool recomputes_as_much(const Recipe *held, const Recipe *wanted) {
    bool covers_blocks = !held->recomputed_blocks ||
                         (wanted->recomputed_blocks && held->recomputed_blocks >= wanted->recomputed_blocks);
    return !wanted->recomputes ||
           (held->recomputes && covers_blocks && held->keeps_products <= wanted->keeps_products);
}

// A step that can do more, that recomputes more or that has no cache gives the same results.
static bool serves(const Recipe *held, const Recipe *wanted) {
    if (held->generates && wanted->generates)
        return held->forbids_cache >= wanted->forbids_cache;
    if (!held->trains || !wanted->trains)
        return same_recipe(held, wanted);
    return held->optimizer == wanted->optimizer && held->accumulates >= wanted->accumulates &&
           held->evaluates >= wanted->evaluates && recomputes_as_much(held, wanted);
}

Executable *program_find(const LoadedModel *model, const Recipe *recipe) {
    Text held = {.context = model->context};
    VEC_EACH (executable, &model->executables) {
        if (serves(&(*executable)->recipe, recipe))
            return *executable;
        text_printf(&held, "%s'%s'", held.length ? ", " : "",
                    recipe_flags(model->context, &(*executable)->recipe));
    }
    throw_usage(model->context, "%s holds only %s; for this, compile its source with %s", model->path,
                text_string(&held), recipe_flags(model->context, recipe));
}

const Executable *program_holding(const LoadedModel *model, Purpose purpose) {
    VEC_EACH (executable, &model->executables)
        if (!model->source && recipe_purpose(&(*executable)->recipe) == purpose)
            return *executable;
    return NULL;
}
