// A state is the forms of the live values. Each member of a sequence takes every state to its successors, and
// equal successors merge their Pareto fronts of time and memory.
#include "plan/styles/styles.h"

#include <math.h>
#include <stdlib.h>
#include <sys/param.h>

// A search spends about so many transitions and so many sums of two ways, and then gets greedy.
enum { TRANSITIONS = 400000, ROUGH_TRANSITIONS = 60000, SUMS = 1000000 };
enum { MOST_STATES = 1024, MOST_WAYS = 256 };
// Copying so many slots takes as long as a transition.
enum { SLOTS_PER_TRANSITION = 512 };

// One move, or one trail after another. The empty trail is NULL.
typedef struct Trail {
    const struct Trail *before, *last;
    const SharderMove *move;
} Trail;

typedef struct {
    Cost cost;
    Trail trail;
} Way;

// The ways to reach one state, of which none is both slower and larger than another.
typedef VEC(Way) Front;

typedef struct {
    FormsId *forms; // of a state by slot, and of an outcome by the pattern's value
    uint64_t hash;
    Front front;
} State;

typedef VEC(State) States;

// A state that is known by its hash, and gets its own forms only if it stays in the beam.
typedef struct {
    State state;
    int parent;
    const State *outcome;
    int order;
} Successor;

typedef struct {
    Context *context;
    const Outline *outline;
    Mover *mover;
    SearchDepth depth;
    Map outcomes; // by the pattern's id and the forms that it reads
    Ints key;
    int64_t transitions_left;
} Search;

// The solving of one sequence. Its vectors are used again at each member.
typedef struct {
    Search *search;
    Context *scratch;
    const Pattern *pattern;
    States states, next;
    VEC(Successor) successors;
    VEC(const States *) outcomes; // by state
    Ints table, children;         // an index of the successors by hash; by state, how many stay
    VEC(FormsId *) spare_forms;
    VEC(Front) spare_fronts;
} Sweep;

static Cost cost_add(Cost a, Cost b) {
    return (Cost){a.seconds + b.seconds, a.bytes + b.bytes, fmax(a.transient_bytes, b.transient_bytes)};
}

// Whatever follows, since a later transient either exceeds both or leaves the order of the peaks alone.
static bool is_as_lean(Cost a, Cost b) {
    return a.bytes <= b.bytes && cost_peak(a) <= cost_peak(b);
}

// How many ways take at most so long.
static int count_as_fast(const Front *front, double seconds) {
    int low = 0, high = front->count;
    while (low < high) {
        int middle = (low + high) / 2;
        if (front->items[middle].cost.seconds <= seconds)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

// Keeps the front in the order of time. Of equal ways the earlier stays.
static void front_offer(Context *context, Front *front, Way way) {
    int place = count_as_fast(front, way.cost.seconds);
    for (int i = place - 1; i >= 0; i--)
        if (is_as_lean(front->items[i].cost, way.cost))
            return;
    while (place > 0 && front->items[place - 1].cost.seconds == way.cost.seconds)
        place--;
    int kept = place;
    for (int i = place; i < front->count; i++)
        if (!is_as_lean(way.cost, front->items[i].cost))
            front->items[kept++] = front->items[i];
    front->count = kept;
    VEC_PUSH(context, front, way);
    memmove(&front->items[place + 1], &front->items[place], (size_t)(kept - place) * sizeof way);
    front->items[place] = way;
}

static const Way *front_leanest(const Front *front) {
    const Way *leanest = front->items;
    VEC_EACH (way, front)
        leanest = cost_peak(way->cost) < cost_peak(leanest->cost) ? way : leanest;
    return leanest;
}

// Leaves at most `most` ways, 2 or more: the fastest, the leanest, and some that are evenly spread between.
static void front_thin(Front *front, int most) {
    if (front->count <= most)
        return;
    int leanest = (int)(front_leanest(front) - front->items), kept = 1;
    double largest = cost_peak(front->items[0].cost), least = cost_peak(front->items[leanest].cost);
    double gap = (largest - least) / (most - 1), last = largest;
    for (int i = 1; i <= leanest; i++) {
        double peak = cost_peak(front->items[i].cost);
        if (i == leanest || (peak <= last - gap && kept < most - 1)) {
            front->items[kept++] = front->items[i];
            last = peak;
        }
    }
    front->count = kept;
}

static States solve_sequence(Search *search, const Pattern *pattern, const FormsId *entry);

static States solve_op(Search *search, const Pattern *pattern, const FormsId *entry) {
    Context *context = search->context;
    const CostContext *costing = search->mover->costing;
    int axes = pattern->weight && costing->mesh.tp > 1 ? pattern->weight->axes : 0;
    States outcomes = {NEW_ARRAY(context, State, axes + 1), .capacity = axes + 1};
    for (int axis = NO_AXIS; axis < axes; axis++) {
        FormsId *forms = NEW_ARRAY(context, FormsId, pattern->count);
        const SharderMove *move = mover_try(search->mover, pattern, axis, entry, forms);
        Usage usage = move_usage(move, costing);
        Way way = {usage_cost(costing, &usage), {.move = move}};
        VEC_PUSH(context, &outcomes,
                 (State){forms, .front = {duplicate(context, &way, 1, sizeof way), 1, 1}});
    }
    return outcomes;
}

static const States *outcomes_of(Search *search, const SequenceMember *member, const FormsId *forms) {
    Context *context = search->context;
    const Pattern *pattern = member->pattern;
    search->key.count = 0;
    VEC_PUSH(context, &search->key, pattern->id);
    for (int i = 0; i < pattern->reads; i++)
        VEC_PUSH(context, &search->key, forms[member->slots[i]]);
    size_t bytes = (size_t)search->key.count * sizeof(int);
    const States *known = map_find(&search->outcomes, search->key.items, bytes);
    if (known)
        return known;
    const int *key = duplicate(context, search->key.items, bytes, 1);
    States outcomes = (pattern->values ? solve_op : solve_sequence)(search, pattern, key + 1);
    return *map_slot(&search->outcomes, key, bytes) = duplicate(context, &outcomes, 1, sizeof outcomes);
}

// A state's hash is the sum of these, so that a member changes it without reading the other slots. Two states
// that collided would merge, which could only give a slower plan.
static uint64_t hash_of(int slot, FormsId forms) {
    uint64_t bits = forms == NO_FORMS ? 0 : (uint64_t)slot << 32 | (uint64_t)forms;
    bits = (bits ^ bits >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
    bits = (bits ^ bits >> 27) * UINT64_C(0x94d049bb133111eb);
    return bits ^ bits >> 31;
}

static void fill_with_zeros(Context *context, Ints *numbers, int count) {
    for (numbers->count = 0; numbers->count < count;)
        VEC_PUSH(context, numbers, 0);
}

static Successor *find_successor(Sweep *sweep, const SequenceMember *member, int parent,
                                 const State *outcome) {
    const State *state = &sweep->states.items[parent];
    uint64_t hash = state->hash;
    for (int i = 0; i < member->pattern->count; i++) {
        int slot = member->slots[i];
        hash += hash_of(slot, outcome->forms[i]) - hash_of(slot, state->forms[slot]);
    }
    int *entry = &sweep->table.items[hash % (uint64_t)sweep->table.count];
    while (*entry && sweep->successors.items[*entry - 1].state.hash != hash)
        entry = entry == sweep->table.items ? entry + sweep->table.count - 1 : entry - 1;
    if (!*entry) {
        Front front =
            sweep->spare_fronts.count ? sweep->spare_fronts.items[--sweep->spare_fronts.count] : (Front){0};
        front.count = 0;
        VEC_PUSH(sweep->scratch, &sweep->successors,
                 (Successor){{.hash = hash, .front = front}, parent, outcome, sweep->successors.count});
        *entry = sweep->successors.count;
    }
    return &sweep->successors.items[*entry - 1];
}

// Finds each state's outcomes, and returns how many ways a state may bring to them.
static int prepare(Sweep *sweep, const SequenceMember *member) {
    Search *search = sweep->search;
    int64_t transitions = 0, ways = 0;
    sweep->outcomes.count = sweep->successors.count = 0;
    VEC_EACH (state, &sweep->states) {
        const States *outcomes = outcomes_of(search, member, state->forms);
        VEC_PUSH(sweep->scratch, &sweep->outcomes, outcomes);
        transitions += outcomes->count;
        VEC_EACH (outcome, outcomes)
            ways += outcome->front.count;
    }
    search->transitions_left -= transitions;
    fill_with_zeros(sweep->scratch, &sweep->table, 2 * (int)transitions);
    int64_t affordable = SUMS / search->outline->member_count / MAX(ways, 1);
    return search->depth == SEARCH_FRONT ? (int)MAX(MIN(affordable, MOST_WAYS), 2) : 2;
}

static const Trail *kept_trail(Context *context, const Way *way) {
    const Trail *trail = &way->trail;
    return trail->last || trail->move ? duplicate(context, trail, 1, sizeof *trail) : NULL;
}

static void expand(Sweep *sweep, const SequenceMember *member, int most_ways) {
    for (int parent = 0; parent < sweep->states.count; parent++) {
        Front *front = &sweep->states.items[parent].front;
        front_thin(front, most_ways);
        VEC_EACH (way, front) {
            const Trail *before = kept_trail(sweep->search->context, way);
            VEC_EACH (outcome, sweep->outcomes.items[parent]) {
                Front *reached = &find_successor(sweep, member, parent, outcome)->state.front;
                VEC_EACH (last, &outcome->front)
                    front_offer(sweep->scratch, reached,
                                (Way){cost_add(way->cost, last->cost), {before, .last = &last->trail}});
            }
        }
    }
}

static int compare(double a, double b, const Successor *first, const Successor *second) {
    return a != b ? (a > b) - (a < b) : first->order - second->order;
}

static int by_time(const void *a, const void *b) {
    const Successor *first = a, *second = b;
    return compare(first->state.front.items[0].cost.seconds, second->state.front.items[0].cost.seconds, first,
                   second);
}

static int by_memory(const void *a, const void *b) {
    const Successor *first = a, *second = b;
    return compare(cost_peak(front_leanest(&first->state.front)->cost),
                   cost_peak(front_leanest(&second->state.front)->cost), first, second);
}

// The beam: mostly the fastest states, and the leanest of the rest.
static void prune(Sweep *sweep) {
    const Search *search = sweep->search;
    int weight = 1 + sweep->pattern->slot_count / SLOTS_PER_TRANSITION;
    int most =
        (int)MAX(MIN(search->transitions_left / search->outline->member_count / weight, MOST_STATES), 2);
    int count = sweep->successors.count, fast = most - MAX(most / 4, 1);
    if (count <= most)
        return;
    qsort(sweep->successors.items, (size_t)count, sizeof(Successor), by_time);
    qsort(sweep->successors.items + fast, (size_t)(count - fast), sizeof(Successor), by_memory);
    while (sweep->successors.count > most)
        VEC_PUSH(sweep->scratch, &sweep->spare_fronts,
                 sweep->successors.items[--sweep->successors.count].state.front);
}

// A state's last successor takes its forms over, so a member that does not branch copies nothing.
static FormsId *inherited_forms(Sweep *sweep, int parent) {
    FormsId *forms = sweep->states.items[parent].forms;
    if (--sweep->children.items[parent] == 0)
        return forms;
    size_t count = (size_t)sweep->pattern->slot_count;
    return sweep->spare_forms.count
               ? memcpy(sweep->spare_forms.items[--sweep->spare_forms.count], forms, count * sizeof *forms)
               : duplicate(sweep->scratch, forms, count, sizeof *forms);
}

static void advance(Sweep *sweep, const SequenceMember *member) {
    fill_with_zeros(sweep->scratch, &sweep->children, sweep->states.count);
    VEC_EACH (successor, &sweep->successors)
        sweep->children.items[successor->parent]++;
    for (int i = 0; i < sweep->states.count; i++) {
        VEC_PUSH(sweep->scratch, &sweep->spare_fronts, sweep->states.items[i].front);
        if (sweep->children.items[i] == 0)
            VEC_PUSH(sweep->scratch, &sweep->spare_forms, sweep->states.items[i].forms);
    }
    sweep->next.count = 0;
    VEC_EACH (successor, &sweep->successors) {
        successor->state.forms = inherited_forms(sweep, successor->parent);
        for (int i = 0; i < member->pattern->count; i++)
            successor->state.forms[member->slots[i]] = successor->outcome->forms[i];
        VEC_PUSH(sweep->scratch, &sweep->next, successor->state);
    }
    States old = sweep->states;
    sweep->states = sweep->next;
    sweep->next = old;
}

static State outcome_at_exit(const Sweep *sweep, State state) {
    Context *context = sweep->search->context;
    const Pattern *pattern = sweep->pattern;
    FormsId *forms = NEW_ARRAY(context, FormsId, pattern->count);
    for (int i = 0; i < pattern->count; i++)
        forms[i] = pattern->exits[i] == NO_SLOT ? NO_FORMS : state.forms[pattern->exits[i]];
    front_thin(&state.front, sweep->search->depth == SEARCH_FRONT ? MOST_WAYS : 2);
    int ways = state.front.count;
    return (State){forms,
                   .front = {duplicate(context, state.front.items, (size_t)ways, sizeof(Way)), ways, ways}};
}

static States solve_sequence(Search *search, const Pattern *pattern, const FormsId *entry) {
    Sweep sweep = {search, context_child(search->context), .pattern = pattern};
    State start = {.forms = NEW_ARRAY(sweep.scratch, FormsId, pattern->slot_count)};
    for (int slot = 0; slot < pattern->reads; slot++) {
        start.forms[slot] = entry[slot];
        start.hash += hash_of(slot, entry[slot]);
    }
    VEC_PUSH(sweep.scratch, &start.front, (Way){0});
    VEC_PUSH(sweep.scratch, &sweep.states, start);
    VEC_EACH (member, &pattern->members) {
        expand(&sweep, member, prepare(&sweep, member));
        prune(&sweep);
        advance(&sweep, member);
    }
    States outcomes = {0};
    VEC_EACH (state, &sweep.states)
        VEC_PUSH(search->context, &outcomes, outcome_at_exit(&sweep, *state));
    context_destroy(sweep.scratch);
    return outcomes;
}

// Reads a trail backwards into a plan.
typedef struct {
    Context *context;
    Plan *plan;
    int choices_left;
    int *tally_of; // by move id, from 1
} TrailReader;

static void read_trail(TrailReader *reader, const Trail *trail) {
    for (; trail && !trail->move; trail = trail->before)
        read_trail(reader, trail->last);
    if (!trail)
        return;
    const SharderMove *move = trail->move;
    Plan *plan = reader->plan;
    if (move->pattern->weight && move->pattern->weight->axes)
        plan->weight_axes[--reader->choices_left] = move->weight_axis;
    if (!reader->tally_of[move->id]) {
        VEC_PUSH(reader->context, &plan->tallies, (Tally){move, 0});
        reader->tally_of[move->id] = plan->tallies.count;
    }
    plan->tallies.items[reader->tally_of[move->id] - 1].times++;
}

Plans search_plans(Context *context, const Outline *outline, const CostContext *costing, SearchDepth depth) {
    Search search = {context,
                     outline,
                     mover_create(context, outline, costing),
                     depth,
                     {.context = context},
                     .transitions_left = depth == SEARCH_ROUGH ? ROUGH_TRANSITIONS : TRANSITIONS};
    // No value outlives the whole, so it ends in one state.
    const FormsId *no_reads = NEW(context, FormsId);
    States ends = solve_sequence(&search, outline->whole, no_reads);
    int choices = outline->free_weights.count, *tally_of = NEW_ARRAY(context, int, search.mover->move_count);
    Plans plans = {0};
    VEC_EACH (end, &ends) {
        VEC_EACH (way, &end->front) {
            Plan plan = {way->cost, .weight_axes = NEW_ARRAY(context, int, choices)};
            read_trail(&(TrailReader){context, &plan, choices, tally_of}, &way->trail);
            VEC_EACH (tally, &plan.tallies)
                tally_of[tally->move->id] = 0;
            VEC_PUSH(context, &plans, plan);
        }
    }
    return plans;
}

Usage plan_usage(const Plan *plan, const CostContext *costing) {
    Usage total = {0};
    VEC_EACH (tally, &plan->tallies) {
        Usage usage = move_usage(tally->move, costing);
        usage_add(&total, &usage, tally->times);
    }
    return total;
}
