#include "plan/planner.h"

#include "plan/candidates.h"

#include <sys/param.h>

enum { MOST_MEASURED = 10 };
// With few ops, the first candidates are measured even if they are unlikely to fit.
enum { DOUBTED = 5 };
static const double BENEFIT_OF_DOUBT = 1.1;
// No estimate is taken to be wrong by more than this factor.
static const double WIDE_MARGIN = 2;
// Plans within this factor of the leanest count as about as lean.
static const double NEARLY = 1.25;

static bool suits_batch(const Planner *planner, const Arrangement *arrangement) {
    const PlanningProblem *problem = planner->problem;
    Workload workload = workload_in(planner, arrangement);
    // A text may come sooner from fewer ranks, even if the others then idle.
    if (workload.recipe.generates && workload.batch_dim >= 0)
        return true;
    return arrangement->mesh.dp <= useful_data_ranks(&workload) &&
           (!workload.recipe.trains || problem->accepts_batch(planner->context, problem->owner, arrangement));
}

// Adds every way to spread `devices` over the axes from `axis` on, with the degrees that flags fix.
static void add_meshes(Planner *planner, Mesh mesh, MeshAxis axis, int devices, bool must_suit_batch,
                       Candidates *candidates) {
    if (axis == MESH_AXES) {
        Arrangement arrangement = arrangement_on(planner, mesh, true);
        if (!must_suit_batch || suits_batch(planner, &arrangement))
            add_variants(planner, &arrangement, candidates);
        return;
    }
    int fixed = planner->problem->mesh.degrees[axis];
    // The last axis takes all that are left.
    for (int degree = axis == MESH_AXES - 1 ? devices : 1; degree <= devices; degree++) {
        mesh.degrees[axis] = degree;
        if (devices % degree == 0 && (!fixed || degree == fixed))
            add_meshes(planner, mesh, axis + 1, devices / degree, must_suit_batch, candidates);
    }
}

static Candidate *fastest_fitting(const Planner *planner, const Candidates *candidates) {
    return fastest_within(candidates, (double)planner->limit / planner->correction);
}

// Whether a plan between the fastest and the leanest may be the one to take.
static bool may_need_compromise(const Planner *planner, const Candidates *extremes) {
    double margin = planner->problem->is_strict ? WIDE_MARGIN : 1, limit = (double)planner->limit;
    return extremes->count > 1 && extremes->items[0].bytes * margin > limit &&
           leanest(extremes)->bytes < limit * margin;
}

// The most promising arrangement gets a search of its own.
static void list_candidates(Planner *planner, Candidates *candidates) {
    const PlanningProblem *problem = planner->problem;
    Arrangement arrangement = arrangement_on(planner, problem->mesh, false);
    if (problem->devices) {
        add_meshes(planner, (Mesh){0}, 0, problem->devices, true, candidates);
        // A mesh that does not suit the batch is taken only if the flags leave no other.
        if (candidates->count == 0)
            add_meshes(planner, (Mesh){0}, 0, problem->devices, false, candidates);
        spare_blocks(planner, candidates);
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

// For the measurement of that number, from 1. NULL if none is likely to fit.
static Candidate *next_likely(const Planner *planner, const Candidates *candidates, int number) {
    if (planner->outline->graph->ops.count > FEW_OPS || number > DOUBTED)
        return number < MOST_MEASURED ? fastest_fitting(planner, candidates) : NULL;
    return fastest_within(candidates,
                          number == 1 ? 0 : BENEFIT_OF_DOUBT * (double)planner->limit / planner->correction);
}

// Only the memory plan of a compiled program decides whether it fits.
static PlannerChoice choose_measured(Planner *planner, const Candidates *candidates) {
    Candidate closest = {0};
    int64_t least = INT64_MAX;
    for (int tries = 1; tries <= MOST_MEASURED; tries++) {
        spare_blocks(planner, candidates);
        Candidate *likely = next_likely(planner, candidates, tries);
        Candidate *candidate = likely ? likely : leanest(candidates);
        if (!candidate)
            break;
        // Candidates with equal estimates are nearly always one program, so one is measured for all.
        VEC_EACH (twin, candidates)
            twin->is_measured |= twin->bytes == candidate->bytes && twin->seconds == candidate->seconds;
        CompiledCandidate compiled = {0};
        int64_t bytes = candidate_settle(planner, candidate, &compiled);
        if (bytes <= planner->limit)
            return (PlannerChoice){candidate->arrangement, compiled};
        closest = bytes < least ? *candidate : closest;
        least = MIN(least, bytes);
        if (!likely && (double)bytes > NEARLY * (double)planner->limit)
            break;
    }
    Workload workload = workload_in(planner, &closest.arrangement);
    const char *flags = format_string(planner->context, "the leanest plan (%s)",
                                      arrangement_flags(planner->context, &closest.arrangement));
    const char *shortage =
        workload_shortage_text(planner->context, &workload, planner->problem->path, flags, least);
    throw_error(planner->context, "%s%s; %s", shortage, closest.advice, smallest_mesh_text(planner));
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

static PlannerChoice choose_estimated(Planner *planner, const Candidates *candidates) {
    const Candidate *fitting = fastest_fitting(planner, candidates);
    const Candidate *chosen = fitting ? fitting : choose_oversized(planner, candidates);
    outline_apply(planner->outline, chosen->weight_axes);
    if (!fitting)
        notify(
            planner->context,
            "no plan is likely to fit the %.0f GB of %s, and this one needs about %.0f GB; with --machine or "
            "--memory that is an error, which names a mesh that would do",
            (double)planner->limit / 1e9, planner->problem->workload.machine.name, chosen->bytes / 1e9);
    return (PlannerChoice){.arrangement = chosen->arrangement};
}

static void report_choice(const Planner *planner, const Arrangement *arrangement) {
    Context *context = planner->context;
    bool chose_styles = arrangement->mesh.tp > 1 && planner->outline->free_weights.count > 0;
    if (!chose_styles && !arrangement->is_free)
        return;
    Workload workload = workload_in(planner, arrangement);
    const char *styles = planner->problem->logical->model->has_shard_lines
                             ? "the styles of the layers that no shard line names"
                             : "the styles of the layers";
    notify(context, "the planner chose %s%s%s, for %s",
           arrangement->is_free ? arrangement_flags(context, arrangement) : "",
           arrangement->is_free && chose_styles ? " and " : "", chose_styles ? styles : "",
           workload_text(context, &workload));
}

PlannerChoice planner_choose(const PlanningProblem *problem) {
    Planner *planner = planner_create(context_child(problem->logical->context), problem);
    PlannerChoice choice = {.arrangement = arrangement_on(planner, problem->mesh, false)};
    if (problem->is_strict || planner->outline->free_weights.count > 0) {
        Candidates candidates = {0};
        list_candidates(planner, &candidates);
        choice = problem->is_strict && planner->limit ? choose_measured(planner, &candidates)
                                                      : choose_estimated(planner, &candidates);
        report_choice(planner, &choice.arrangement);
    }
    context_destroy(planner->context);
    return choice;
}
