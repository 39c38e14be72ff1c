// A model that is a compiled program: checks the options against it, and finds what it holds.
#include "driver/model.h"

#include "support/number.h"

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

static void require_agreement(const LoadedModel *model, const Executable *program) {
    Context *context = model->context;
    const Settings *settings = &model->settings;
    for (MeshAxis axis = 0; axis < MESH_AXES; axis++)
        if (settings->mesh.degrees[axis] && settings->mesh.degrees[axis] != mesh_degree(program->mesh, axis))
            throw_usage(context, "%s was compiled for --%s %d, not %d", model->path, mesh_axis_name(axis),
                        mesh_degree(program->mesh, axis), settings->mesh.degrees[axis]);
    if (settings->target != TARGET_AUTO)
        program_require_target(model, (Target)settings->target);
    if (settings->has_precision && settings->recipe.precision != program->recipe.precision)
        throw_usage(context, "%s was compiled for --dtype %s, not %s%s%s", model->path,
                    dtype_name(program->recipe.precision), dtype_name(settings->recipe.precision),
                    settings->has_dtype ? "" : " as in ", settings->has_dtype ? "" : settings->config_path);
    if (settings->has_zero && settings->strategy.zero != program->strategy.zero && program->mesh.dp > 1)
        throw_usage(context, "%s was compiled for --zero %d, not %d", model->path, program->strategy.zero,
                    settings->strategy.zero);
    uint64_t compression = settings_compression(context, settings).fingerprint;
    if (compression && compression != program->compression.fingerprint)
        throw_usage(context, "%s was compiled %s %s; compile its source with that --config", model->path,
                    program->compression.fingerprint ? "for another compression_training than that of"
                                                     : "without the compression_training of",
                    settings->config_path);
    if (settings->strategy.sequence_parallel && !program->strategy.sequence_parallel)
        throw_usage(context, "%s was compiled without --sequence-parallel", model->path);
    if (settings->strategy.disabled_rewrites & ~program->strategy.disabled_rewrites)
        throw_usage(context, "%s is already compiled, so --no-rewrite cannot apply", model->path);
    for (Tuning tuning = 0; tuning < FIRST_RUNTIME_TUNING; tuning++)
        if (strategy_tunes(&program->strategy, tuning) && !strategy_tunes(&settings->strategy, tuning))
            throw_usage(context, "%s is already compiled, so --no-tuning %s cannot apply", model->path,
                        TUNING_NAMES[tuning]);
    if (settings->plan || settings->plans_all || settings->devices)
        throw_usage(context, "%s is already sharded, so %s cannot apply", model->path,
                    settings->plan        ? "--plan"
                    : settings->plans_all ? "--auto"
                                          : "--devices");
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
    require_agreement(model, first);
    settings->mesh = first->mesh;
    VEC_EACH (executable, &model->executables) {
        (*executable)->strategy.disabled_tunings |= settings->strategy.disabled_tunings;
        (*executable)->strategy.tf32 |= settings->strategy.tf32;
    }
    settings->strategy = first->strategy;
    settings->target = (int)first->target;
    settings->recipe.precision = first->recipe.precision;
    settings->has_precision = true;
    VEC_EACH (executable, &model->executables) {
        VEC_EACH (define, &settings->defines)
            apply_define(model, *executable, define);
        if (settings->fetch.count && recipe_purpose(&(*executable)->recipe) == PURPOSE_RUN)
            program_select_outputs(model->context, *executable, &settings->fetch);
    }
}

// The flags of `compile` that give it.
static const char *recipe_flags(Context *context, const Recipe *recipe) {
    if (recipe->trains)
        return format_string(context, "--for train --optimizer %s%s", optimizer_name(recipe->optimizer),
                             recipe->recomputes ? " --recompute" : "");
    if (recipe->generates)
        return recipe->recomputes ? "--for generate --no-cache" : "--for generate";
    bool differentiates = recipe->gradient == GRADIENT_OF_OUTPUT;
    return format_string(context, "--for run%s%s%s", differentiates ? " --grad " : "",
                         differentiates ? recipe->differentiated : "",
                         recipe->drops_out ? " --training" : "");
}

// A step that can do more, or that recomputes, gives the same results.
static bool serves(const Recipe *held, const Recipe *wanted) {
    if (held->generates && wanted->generates)
        return held->recomputes >= wanted->recomputes;
    if (!held->trains || !wanted->trains)
        return same_recipe(held, wanted);
    return held->optimizer == wanted->optimizer && held->accumulates >= wanted->accumulates &&
           held->evaluates >= wanted->evaluates && held->recomputes >= wanted->recomputes;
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
