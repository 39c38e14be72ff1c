// When nothing fits: looks for the fewest devices that would do, by estimates, and confirms the answer.
#include "plan/candidates.h"

#include <sys/param.h>

enum { MOST_CONFIRMATIONS = 6 };
// Up to about this degree every one is tried. In an outline with many members the degrees double instead.
enum { FINE_DEGREES = 32, MANY_MEMBERS = 5000 };

typedef struct {
    Planner *planner;
    bool is_free;
    Mesh mesh;         // what must stay; 0 where it may change
    Candidates failed; // by measurement
} Quest;

static int devices_of(const Candidate *candidate) {
    return mesh_ranks(candidate->arrangement.mesh);
}

// Whether the leanest candidate on the mesh is likely to fit.
static bool fits(const Quest *quest, int tp, int dp, Candidate *found) {
    Planner *planner = quest->planner;
    Arrangement arrangement = arrangement_on(planner, tp, dp, quest->is_free);
    Candidates candidates = {0};
    add_variants(planner, &arrangement, &candidates);
    const Candidate *best = leanest(&candidates);
    bool is_likely = best->bytes * planner->correction <= (double)planner->limit;
    VEC_EACH (failed, &quest->failed)
        is_likely &= best->bytes < failed->bytes || tp != failed->arrangement.mesh.tp;
    if (is_likely)
        *found = *best;
    return is_likely;
}

// With at most so many devices.
static bool fits_with_degree(const Quest *quest, int tp, int devices, Candidate *found) {
    Arrangement widest = arrangement_on(quest->planner, tp, devices / tp, quest->is_free);
    Workload workload = arrange(quest->planner, &widest);
    int fixed = quest->mesh.dp;
    int low = MAX(fixed, 1), high = fixed ? fixed : (int)MIN(devices / tp, useful_data_ranks(&workload));
    if (high > devices / tp || !fits(quest, tp, high, found))
        return false;
    while (low < high) {
        int middle = (low + high) / 2;
        if (fits(quest, tp, middle, found))
            high = middle;
        else
            low = middle + 1;
    }
    return true;
}

static int next_degree(const Quest *quest, int tp) {
    bool is_coarse =
        quest->planner->outline->member_count > MANY_MEMBERS || tp >= FINE_DEGREES * FINE_DEGREES;
    int step = 1;
    while (step * FINE_DEGREES / 2 < tp)
        step *= 2;
    return quest->mesh.tp ? MAX_RANKS + 1 : is_coarse ? 2 * tp : tp + (tp < FINE_DEGREES ? 1 : step);
}

static bool find_smallest(const Quest *quest, Candidate *found) {
    int most = MAX_RANKS;
    for (int tp = MAX(quest->mesh.tp, 1); tp <= most; tp = next_degree(quest, tp))
        if (fits_with_degree(quest, tp, most, found))
            most = devices_of(found) - 1;
    return most < MAX_RANKS;
}

// A measurement corrects the estimates, which may then show a smaller mesh, or need a larger one.
static bool confirm_smallest(Quest quest, Candidate *confirmed) {
    Planner *planner = quest.planner;
    double correction = planner->correction;
    bool is_confirmed = false;
    Candidate found;
    for (int tries = 0; tries < MOST_CONFIRMATIONS && find_smallest(&quest, &found); tries++) {
        if (is_confirmed && devices_of(&found) >= devices_of(confirmed))
            break;
        if (measure(planner, &found, false) <= planner->limit) {
            *confirmed = found;
            is_confirmed = true;
        } else {
            VEC_PUSH(planner->context, &quest.failed, found);
        }
    }
    planner->correction = correction;
    return is_confirmed;
}

const char *smallest_mesh_text(Planner *planner) {
    Context *context = planner->context;
    const Settings *given = &planner->given;
    Quest quest = {planner, .is_free = given->devices > 0};
    if (quest.is_free && !(given->mesh.tp && given->mesh.dp))
        quest.mesh = given->mesh;
    Candidate found;
    bool is_restricted = !quest.is_free || quest.mesh.tp || quest.mesh.dp;
    if (!confirm_smallest(quest, &found) &&
        !(is_restricted && confirm_smallest((Quest){planner, .is_free = true}, &found)))
        return format_string(context, "no mesh of up to %d devices would do", MAX_RANKS);
    return format_string(context, "the smallest mesh that would do has %d device%s: %s", devices_of(&found),
                         devices_of(&found) == 1 ? "" : "s", arrangement_flags(context, &found.arrangement));
}
