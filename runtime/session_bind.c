// Takes a session to new dims. A bind that fails can be tried again, and repeats only what it must.
#include "runtime/session_state.h"

typedef struct {
    Session *session;
    WeightLoad load;
} Start;

static void open_rank(Rank *rank, Member *member, void *argument) {
    const Session *session = argument;
    rank_open(rank, member, &session->setup, session->kind, session->device);
}

// This takes a while, so it waits until the inputs, the weights and the sizes are known to be good.
static void open_devices(Session *session) {
    Context *context = context_renew(session->context, &session->devices);
    session->has_kernels = session->is_ready = false;
    session->library_calls = (LibraryCalls){0};
    session->device = session->kind->open(context, &session->setup);
    session->team = team_create(context, session->rank_count, session->options.timeout);
    team_set_watchdog(session->team, session->options.watchdog);
    if (session->kind->gate)
        team_set_gate(session->team, session->kind->gate(session->device));
    session_on_ranks(session, open_rank, session);
    session->opened = true;
}

static void release_rank(Rank *rank, Member *member UNUSED, void *argument) {
    const Session *session = argument;
    for (Arena arena = 0; arena < ARENAS; arena++)
        if (!session->kept[arena])
            rank_release(rank, arena);
}

static void load_rank(Member *member, void *argument) {
    const Start *start = argument;
    if (!start->session->kept[ARENA_PARAMETERS])
        session_load_rank(start->session, member, &start->load);
}

static void load_and_plan(Member *member, void *argument) {
    Start *start = argument;
    library_calls_plan(&start->session->library_calls, member, load_rank, start);
}

static void load_kernels(Member *caller, void *argument) {
    Session *session = ((Start *)argument)->session;
    if (!session->has_kernels)
        session->kind->load_kernels(caller->context, session->device);
    session->has_kernels = true;
}

static void stay_idle(Member *member UNUSED, void *argument UNUSED) {
}

// The weights, the kernels and the plans of library calls, all at once.
static void load_all(Session *session, ParameterSource *parameters) {
    Start start = {.session = session};
    if (parameters)
        start.load = session_prepare_load(session, parameters);
    if (!session_loads_in_parallel(session))
        team_run_beside(session->team, stay_idle, load_kernels, &start);
    team_run_beside(session->team, load_and_plan, load_kernels, &start);
}

static void ready_rank(Rank *rank, Member *member, void *argument UNUSED) {
    rank_meet_all(rank, member, "the end of loading");
    rank->kind->ready_rank(rank->device);
}

// False if there was nothing to do.
static bool ready_ranks(Session *session) {
    if (session->is_ready || !session->kind->ready_rank)
        return false;
    session->opened = false; // so that a failure has the devices opened anew
    session_on_ranks(session, ready_rank, NULL);
    session->opened = session->is_ready = true;
    return true;
}

static void bind_rank(Rank *rank, Member *member UNUSED, void *argument) {
    const Session *session = argument;
    if (!session->kept[ARENA_CACHE] && session->executable->recipe.generates)
        rank_allocate(rank, ARENA_CACHE, session->options.isolate_buffers);
    rank_allocate(rank, ARENA_WORK, session->options.isolate_buffers);
    rank_prepare_commands(rank);
    if (!session->kept[ARENA_PARAMETERS])
        rank_derive_from_weights(rank);
}

static void rebind(Session *session, const int64_t *dims) {
    LibraryCalls *calls = &session->library_calls;
    session->bound = false;
    session_plan_memory(session, dims);
    ParameterSource *parameters = session_match_weights(session);
    session_require_host_room(session);
    if (!session->opened)
        open_devices(session);
    if (library_calls_begin(session->binding, calls, session->ranks, session->rank_count, session->devices,
                            session->device))
        session_plan_again(session);
    session_on_ranks(session, release_rank, session);
    session_fit_into_room(session);
    load_all(session, parameters);
    if (library_calls_agree(session->binding, calls))
        session_plan_again(session);
    // Libraries take memory when they are first used, and so may the kernels that replace a refused call.
    if (ready_ranks(session) || calls->refused)
        session_fit_into_room(session);
    session_on_ranks(session, bind_rank, session);
    session->bound = session->kept[ARENA_PARAMETERS] = session->kept[ARENA_CACHE] = true;
    session_report_memory(session);
}

void session_bind(Session *session, const int64_t *dims) {
    context_renew(session->context, &session->call);
    if (!session->bound ||
        memcmp(dims, session->dims, (size_t)session->executable->dims.count * sizeof *dims) != 0)
        rebind(session, dims);
}
