// Chooses what the user has left open: styles, and under --devices the mesh and its use.
#include "plan/candidates.h"

#include <inttypes.h>
#include <sys/param.h>

enum { MOST_MEASURED = 10 };
// So few ops compile in a moment, so the first candidates are measured even if they are unlikely to fit.
enum { FEW_OPS = 600, DOUBTED = 5 };
static const double BENEFIT_OF_DOUBT = 1.1;
// No estimate is taken to be wrong by more than this factor.
static const double WIDE_MARGIN = 2;
// Plans within this factor of the leanest count as about as lean.
static const double NEARLY = 1.25;

bool model_has_free_layers(const LoadedModel *model) {
    return model->settings.plans_all || !model->logical->model->has_shard_lines;
}

static bool states_limit(const Settings *settings) {
    return settings->machine || settings->memory_limit || settings->devices;
}

static void require_divisible(Context *context, const Settings *settings) {
    int tp = settings->mesh.tp, dp = settings->mesh.dp;
    if (tp && dp && (int64_t)tp * dp != settings->devices)
        throw_usage(context, "--tp %d with --dp %d takes %" PRId64 " devices, not the %d of --devices", tp,
                    dp, (int64_t)tp * dp, settings->devices);
    for (MeshAxis axis = 0; axis < MESH_AXES; axis++)
        if (settings->mesh.degrees[axis] && settings->devices % settings->mesh.degrees[axis])
            throw_usage(context, "--%s %d does not divide --devices %d", mesh_axis_name(axis),
                        settings->mesh.degrees[axis], settings->devices);
}

static bool suits_batch(const Planner *planner, const Arrangement *arrangement) {
    Workload workload = arrange(planner, arrangement);
    return arrangement->mesh.dp <= useful_data_ranks(&workload) &&
           (!workload.recipe.trains ||
            settings_batch_suits_mesh(planner->context, &planner->model->settings));
}

static Candidates list_meshes(Planner *planner) {
    const Settings *given = &planner->given;
    Candidates candidates = {0};
    // A mesh that does not suit the batch is taken only if the flags leave no other.
    for (int is_picky = 1; candidates.count == 0; is_picky--) {
        for (int tp = 1; tp <= given->devices; tp++) {
            int dp = given->devices / tp;
            Arrangement arrangement = arrangement_on(planner, tp, dp, true);
            if (tp * dp == given->devices && (!given->mesh.tp || tp == given->mesh.tp) &&
                (!given->mesh.dp || dp == given->mesh.dp) &&
                (!is_picky || suits_batch(planner, &arrangement)))
                add_variants(planner, &arrangement, &candidates);
        }
    }
    return candidates;
}

static Candidate *fastest_fitting(const Planner *planner, const Candidates *candidates) {
    return fastest_within(candidates, (double)planner->limit / planner->correction);
}

// Whether a plan between the fastest and the leanest may be the one to take.
static bool may_need_compromise(const Planner *planner, const Candidates *extremes) {
    double margin = states_limit(&planner->given) ? WIDE_MARGIN : 1, limit = (double)planner->limit;
    return extremes->count > 1 && extremes->items[0].bytes * margin > limit &&
           leanest(extremes)->bytes < limit * margin;
}

// The most promising arrangement gets a search of its own.
static void list_candidates(Planner *planner, Candidates *candidates) {
    Mesh mesh = planner->given.mesh;
    Arrangement arrangement =
        arrangement_on(planner, mesh_degree(mesh, MESH_TP), mesh_degree(mesh, MESH_DP), false);
    if (planner->given.devices) {
        *candidates = list_meshes(planner);
        const Candidate *best = fastest_fitting(planner, candidates);
        arrangement = (best ? best : leanest(candidates))->arrangement;
    }
    Candidates searched = {0};
    add_searched(planner, &arrangement, SEARCH_EXTREMES, &searched);
    if (may_need_compromise(planner, &searched))
        add_searched(planner, &arrangement, SEARCH_FRONT, &searched);
    VEC_EACH (candidate, &searched)
        VEC_PUSH(planner->context, candidates, *candidate);
}

// Such as "training on h100 with batch = 8 (assumed), seq = 128".
static const char *workload_text(const LoadedModel *model, const Workload *workload) {
    static const char *const purposes[PURPOSES] = {"a run", "training", "generation"};
    Text text = {.context = model->context};
    text_printf(&text, "%s on %s", purposes[recipe_purpose(&workload->recipe)], workload->machine.name);
    for (int dim = 0; model->source && dim < model->logical->model->dims.count; dim++)
        text_printf(&text, "%s %s = %" PRId64 "%s", dim ? "," : " with",
                    model->logical->model->dims.items[dim].name, workload->dims[dim],
                    workload->assumed[dim] ? " (assumed)" : "");
    return text_string(&text);
}

static const char *shortage_text(const LoadedModel *model, const Workload *workload, const char *flags,
                                 int64_t bytes) {
    Context *context = model->context;
    return format_string(
        context, "%s does not fit: for %s, %s needs %s of a device that has %s, so %s are missing",
        model->path, workload_text(model, workload), flags, format_bytes(context, bytes),
        format_bytes(context, workload->memory_limit), format_bytes(context, bytes - workload->memory_limit));
}

// Candidates with equal estimates are nearly always one program.
static int64_t measure_with_twins(Planner *planner, const Candidates *candidates, Candidate *candidate) {
    VEC_EACH (twin, candidates)
        twin->is_measured |= twin->bytes == candidate->bytes && twin->seconds == candidate->seconds;
    return measure(planner, candidate, true);
}

// For the measurement of that number, from 1. NULL if none is likely to fit.
static Candidate *next_hope(const Planner *planner, const Candidates *candidates, int number) {
    if (planner->outline->graph->ops.count > FEW_OPS || number > DOUBTED)
        return number < MOST_MEASURED ? fastest_fitting(planner, candidates) : NULL;
    return fastest_within(candidates,
                          number == 1 ? 0 : BENEFIT_OF_DOUBT * (double)planner->limit / planner->correction);
}

// Only the memory plan of a compiled program decides whether it fits.
static const Candidate *choose_measured(Planner *planner, const Candidates *candidates) {
    const Candidate *closest = NULL;
    int64_t least = INT64_MAX;
    for (int tries = 1; tries <= MOST_MEASURED; tries++) {
        Candidate *hope = next_hope(planner, candidates, tries);
        Candidate *candidate = hope ? hope : leanest(candidates);
        if (!candidate)
            break;
        int64_t bytes = measure_with_twins(planner, candidates, candidate);
        if (bytes <= planner->limit)
            return candidate;
        closest = bytes < least ? candidate : closest;
        least = MIN(least, bytes);
        if (!hope && (double)bytes > NEARLY * (double)planner->limit)
            break;
    }
    Workload workload = arrange(planner, &closest->arrangement);
    const char *flags = format_string(planner->context, "the leanest plan (%s)",
                                      arrangement_flags(planner->context, &closest->arrangement));
    const char *shortage = shortage_text(planner->model, &workload, flags, least);
    throw_error(planner->context, "%s; %s", shortage, smallest_mesh_text(planner));
}

// The fastest plan may replicate much of a model that is already too large. Then a percent of memory is made
// to weigh as much as one of time.
static const Candidate *choose_oversized(Planner *planner, const Candidates *candidates) {
    const Candidate *fastest = fastest_within(candidates, 0), *lean = leanest(candidates);
    if (fastest->bytes <= NEARLY * lean->bytes)
        return fastest;
    Candidates priced = {0};
    planner->byte_price = lean->seconds / lean->bytes;
    add_searched(planner, &lean->arrangement, SEARCH_EXTREMES, &priced);
    return priced.items;
}

static const Candidate *choose_estimated(Planner *planner, const Candidates *candidates) {
    const Candidate *fitting = fastest_fitting(planner, candidates);
    const Candidate *chosen = fitting ? fitting : choose_oversized(planner, candidates);
    Workload workload = adopt(planner, chosen);
    if (!fitting)
        notify(
            planner->context,
            "no plan is likely to fit the %.0f GB of %s, and this one needs about %.0f GB; with --machine or "
            "--memory that is an error, which names a mesh that would do",
            (double)planner->limit / 1e9, workload.machine.name, chosen->bytes / 1e9);
    return chosen;
}

static void report_choice(const Planner *planner, const Arrangement *arrangement) {
    Context *context = planner->context;
    bool chose_styles = arrangement->mesh.tp > 1 && planner->outline->free_weights.count > 0;
    if (!chose_styles && !arrangement->is_free)
        return;
    Workload workload = model_workload(planner->model);
    const char *styles = planner->model->logical->model->has_shard_lines
                             ? "the styles of the layers that no shard line names"
                             : "the styles of the layers";
    notify(context, "the planner chose %s%s%s, for %s",
           arrangement->is_free ? arrangement_flags(context, arrangement) : "",
           arrangement->is_free && chose_styles ? " and " : "", chose_styles ? styles : "",
           workload_text(planner->model, &workload));
}

void model_plan(LoadedModel *model) {
    const Settings *settings = &model->settings;
    bool is_strict = states_limit(settings);
    if (settings->devices)
        require_divisible(model->context, settings);
    if (!is_strict && (settings->mesh.tp <= 1 || !model_has_free_layers(model)))
        return;
    Planner *planner = planner_create(context_child(model->context), model);
    if (is_strict || planner->outline->free_weights.count > 0) {

        Candidates candidates = {0};
        list_candidates(planner, &candidates);
        const Candidate *chosen = is_strict && planner->limit ? choose_measured(planner, &candidates)
                                                              : choose_estimated(planner, &candidates);
        report_choice(planner, &chosen->arrangement);
    }
    context_destroy(planner->context);
}

void program_require_room(LoadedModel *model) {
    if (!states_limit(&model->settings))
        return;
    Workload workload = model_workload(model);
    int64_t bytes = workload.memory_limit ? peak_bytes(model, &workload) : 0;
    if (bytes > workload.memory_limit)
        throw_error(model->context, "%s; only its source can be planned for another mesh",
                    shortage_text(model, &workload, "it", bytes));
}
