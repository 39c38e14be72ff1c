// When nothing fits: looks for the fewest devices that would do, by estimates, and confirms the answer.
#include "plan/candidates.h"

#include <sys/param.h>

_Static_assert(MESH_AXES == 2,
               "the search varies tp and dp, and must learn what another axis does for memory");

enum { MOST_CONFIRMATIONS = 6 };
// Up to about this degree every one is tried. In an outline with many members the degrees double instead.
enum { FINE_DEGREES = 32, MANY_MEMBERS = 5000 };

typedef struct {
    Planner *planner;
    bool is_free;
    Mesh mesh;         // what must stay; 0 where it may change
    Candidates failed; // by measurement
} MeshSearch;

static int devices_of(const Candidate *candidate) {
    return mesh_ranks(candidate->arrangement.mesh);
}

// Whether the leanest candidate on the mesh is likely to fit.
static bool fits(const MeshSearch *search, int tp, int dp, Candidate *found) {
    Planner *planner = search->planner;
    Arrangement arrangement = arrangement_on(planner, (Mesh){.tp = tp, .dp = dp}, search->is_free);
    Candidates candidates = {0};
    add_variants(planner, &arrangement, &candidates);
    const Candidate *best = leanest(&candidates);
    bool is_likely = best->bytes * planner->correction <= (double)planner->limit;
    VEC_EACH (failed, &search->failed)
        is_likely &= best->bytes < failed->bytes || tp != failed->arrangement.mesh.tp;
    if (is_likely)
        *found = *best;
    return is_likely;
}

// With at most so many devices.
static bool fits_with_degree(const MeshSearch *search, int tp, int devices, Candidate *found) {
    Arrangement widest =
        arrangement_on(search->planner, (Mesh){.tp = tp, .dp = devices / tp}, search->is_free);
    Workload workload = workload_in(search->planner, &widest);
    int fixed = search->mesh.dp;
    int low = MAX(fixed, 1), high = fixed ? fixed : (int)MIN(devices / tp, useful_data_ranks(&workload));
    if (high > devices / tp || !fits(search, tp, high, found))
        return false;
    while (low < high) {
        int middle = (low + high) / 2;
        if (fits(search, tp, middle, found))
            high = middle;
        else
            low = middle + 1;
    }
    return true;
}

static int next_degree(const MeshSearch *search, int tp) {
    bool is_coarse =
        search->planner->outline->member_count > MANY_MEMBERS || tp >= FINE_DEGREES * FINE_DEGREES;
    int step = 1;
    while (step * FINE_DEGREES / 2 < tp)
        step *= 2;
    return search->mesh.tp ? MAX_RANKS + 1 : is_coarse ? 2 * tp : tp + (tp < FINE_DEGREES ? 1 : step);
}

static bool find_smallest(const MeshSearch *search, Candidate *found) {
    int most = MAX_RANKS;
    for (int tp = MAX(search->mesh.tp, 1); tp <= most; tp = next_degree(search, tp))
        if (fits_with_degree(search, tp, most, found))
            most = devices_of(found) - 1;
    return most < MAX_RANKS;
}

// A measurement corrects the estimates, which may then show a smaller mesh, or need a larger one.
static bool confirm_smallest(MeshSearch search, Candidate *confirmed) {
    Planner *planner = search.planner;
    double correction = planner->correction;
    bool is_confirmed = false;
    Candidate found;
    for (int tries = 0; tries < MOST_CONFIRMATIONS && find_smallest(&search, &found); tries++) {
        if (is_confirmed && devices_of(&found) >= devices_of(confirmed))
            break;
        if (candidate_measure(planner, &found, NULL) <= planner->limit) {
            *confirmed = found;
            is_confirmed = true;
        } else {
            VEC_PUSH(planner->context, &search.failed, found);
        }
    }
    planner->correction = correction;
    return is_confirmed;
}

const char *smallest_mesh_text(Planner *planner) {
    Context *context = planner->context;
    const PlanningProblem *given = planner->problem;
    MeshSearch search = {planner, .is_free = given->devices > 0};
    if (search.is_free && !(given->mesh.tp && given->mesh.dp))
        search.mesh = given->mesh;
    Candidate found;
    bool is_restricted = !search.is_free || search.mesh.tp || search.mesh.dp;
    if (!confirm_smallest(search, &found) &&
        !(is_restricted && confirm_smallest((MeshSearch){planner, .is_free = true}, &found)))
        return format_string(context, "no mesh of up to %d devices would do", MAX_RANKS);
    return format_string(context, "the smallest mesh that would do has %d device%s: %s", devices_of(&found),
                         devices_of(&found) == 1 ? "" : "s", arrangement_flags(context, &found.arrangement));
}
