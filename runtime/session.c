#include "runtime/session.h"

#include "runtime/cpu/cpu.h"
#include "runtime/host_memory.h"

#include <sys/param.h>

struct Session {
    Context *context;
    const Executable *executable;
    SessionOptions options;
    const DeviceKind *kind;
    DeviceSetup setup;
    Context *devices; // owns `device` and `team`
    Device *device;
    Team *team;
    int first_rank, rank_count; // in this process
    Rank *ranks;
    Trace *trace;

    Context *call;    // lasts until the next call, so that failed calls do not pile up
    Context *binding; // owns `dims`, and what follows from them
    const int64_t *dims;
    bool opened, bound, announced;
    bool kept[ARENAS];     // those whose contents the next bind leaves as they are
    int64_t *loaded_sizes; // MAX_AXES for each parameter

    // For the task that the ranks are running.
    ParameterSource *sources;
    int64_t *room;
    RankTask *task;
    void *argument;
};

static void open_rank(Member *member, void *argument) {
    Session *session = argument;
    rank_open(&session->ranks[member->index], member, &session->setup, session->kind, session->device);
}

static int own_threads(const SessionOptions *options) {
    const Job *job = options->job;
    if (!options->threads)
        return MAX(available_cores() / job_core_sharers(job), 1);
    return MAX(rank_threads(options->threads, job_size(job), job_rank(job)), 1);
}

Session *session_create(Context *context, const Executable *executable, SessionOptions options) {
    agree_on_program(context, executable, &options);
    int ranks = options.job ? 1 : mesh_ranks(executable->mesh);
    if (ranks > MAX_LOCAL_RANKS)
        throw_error(context, "%d ranks are more than the limit of %d in one process", ranks, MAX_LOCAL_RANKS);
    if (!options.batching.micro_batches)
        options.batching = UNBATCHED;
    Session *session = NEW(context, Session);
    *session = (Session){
        .context = context,
        .executable = executable,
        .options = options,
        .kind = executable->target == TARGET_CUDA ? cuda_device(context) : &CPU_DEVICE,
        .setup = {executable, ranks, own_threads(&options), options.job},
        .first_rank = job_rank(options.job),
        .rank_count = ranks,
        .ranks = NEW_ARRAY(context, Rank, ranks),
        .loaded_sizes = NEW_ARRAY(context, int64_t, executable->parameters.count * MAX_AXES),
        .trace = options.trace ? trace_create(context, executable, options.job, options.trace) : NULL,
    };
    for (int i = 0; i < ranks && session->trace; i++)
        session->ranks[i].recorder = trace_recorder(session->trace, i);
    return session;
}

// This may compile the kernels, so it waits until the inputs, the weights and the sizes are known to be good.
static void open_devices(Session *session) {
    Context *context = context_renew(session->context, &session->devices);
    session->device = session->kind->open(context, &session->setup);
    session->team = team_create(context, session->rank_count, session->options.timeout);
    team_set_watchdog(session->team, session->options.watchdog);
    if (session->kind->gate)
        team_set_gate(session->team, session->kind->gate(session->device));
    team_run(session->team, open_rank, session);
    session->opened = true;
}

// Parameters are loaded once, unless their shapes depend on a dim that has changed.
static void note_parameter_shapes(Session *session) {
    const Ports *parameters = &session->executable->parameters;
    for (int i = 0; i < parameters->count; i++) {
        const Port *port = &parameters->items[i];
        if (port->buffer == NO_BUFFER)
            continue;
        Extents extents = port_extents(session->call, &session->ranks[0].evaluation, port);
        int64_t *loaded_sizes = &session->loaded_sizes[i * MAX_AXES];
        bool unchanged = memcmp(loaded_sizes, extents.sizes, sizeof extents.sizes) == 0;
        if (session->kept[ARENA_PARAMETERS] && !unchanged && session->executable->recipe.trains)
            throw_error(session->call,
                        "with %s, the parameter %s would have another shape than it is trained in",
                        dims_text(session->call, session->executable, session->dims), port->name);
        session->kept[ARENA_PARAMETERS] &= unchanged;
        memcpy(loaded_sizes, extents.sizes, sizeof extents.sizes);
    }
}

static void match_weights(Session *session) {
    const SessionOptions *options = &session->options;
    note_parameter_shapes(session);
    if (session->kept[ARENA_PARAMETERS])
        return;
    session->sources = find_parameter_sources(session->call, &session->ranks[0].evaluation, options->weights,
                                              options->moments != NULL, options->seed);
    if (options->weights)
        agree_on_weights(session->call, options->job, &session->executable->parameters, session->sources);
}

static void load_parameters(const Session *session, Rank *rank) {
    const SessionOptions *options = &session->options;
    rank_allocate(rank, ARENA_PARAMETERS, options->isolate_buffers);
    for (int i = 0; i < session->executable->parameters.count; i++) {
        Port port = session->executable->parameters.items[i];
        if (port.buffer == NO_BUFFER)
            continue;
        if (options->moments)
            port.declared = dtype_computed(port.declared);
        ParameterSource source = session->sources[i];
        source.port = &port;
        rank_load(rank, &source);
    }
    for (int i = 0; i < session->executable->moments.count; i++) {
        Port port = session->executable->moments.items[i];
        port.declared = DTYPE_F32;
        port.initializer.kind = INIT_ZEROS;
        rank_load(rank,
                  &(ParameterSource){
                      &port, port_extents(rank->owners[ARENA_PARAMETERS], &rank->evaluation, &port),
                      .tensor = options->moments ? tensor_set_find(options->moments, port.name) : NULL});
    }
}

static void meet_all(const Rank *rank, Member *member, const char *purpose) {
    team_barrier(member, purpose);
    job_meet(member->context, rank->job, purpose);
}

static void bind_rank(Member *member, void *argument) {
    const Session *session = argument;
    Rank *rank = &session->ranks[member->index];
    for (Arena arena = 0; arena < ARENAS; arena++)
        if (!session->kept[arena])
            rank_release(rank, arena);
    // Every rank must see the room that is left after all have released, and before any allocates.
    meet_all(rank, member, "the release of memory");
    rank->kind->require_room(rank->device, session->room);
    meet_all(rank, member, "the check of memory");
    if (!session->kept[ARENA_PARAMETERS])
        load_parameters(session, rank);
    if (!session->kept[ARENA_CACHE] && session->executable->recipe.generates)
        rank_allocate(rank, ARENA_CACHE, session->options.isolate_buffers);
    rank_allocate(rank, ARENA_WORK, session->options.isolate_buffers);
    rank_prepare_commands(rank);
    if (!session->kept[ARENA_PARAMETERS])
        rank_derive_from_weights(rank);
}

static void count_room(Session *session) {
    Context *context = session->call;
    session->room = NEW_ARRAY(context, int64_t, session->rank_count);
    int64_t host_bytes = 0;
    for (int i = 0; i < session->rank_count; i++) {
        const Rank *rank = &session->ranks[i];
        for (Arena arena = 0; arena < ARENAS; arena++)
            session->room[i] += session->kept[arena] ? 0 : rank->plan.arena_bytes[arena];
        VEC_EACH (port, &session->executable->outputs) {
            if (rank->evaluation.rank == 0)
                host_bytes += port_elements(context, &rank->evaluation, port) * dtype_bytes(port->declared);
            host_bytes += session->options.per_rank ? rank->plan.bytes[port->buffer] : 0;
        }
    }
    if (session->executable->target == TARGET_CPU) {
        session->room[0] += host_bytes;
        host_bytes = 0;
        // Once the ranks hold memory, they check after they have released it.
        for (int i = 0; i < session->rank_count && !session->opened; i++)
            host_bytes += session->room[i];
    }
    host_require_room(context, host_bytes);
}

static void announce(Session *session) {
    int64_t most = 0;
    for (int i = 0; i < session->rank_count; i++)
        most = MAX(most, session->ranks[i].plan.total_bytes);
    notify(session->call, "%s; a rank holds at most %s",
           session->kind->describe(session->call, session->device), format_bytes(session->call, most));
    session->announced = true;
}

static void plan_all_memory(Session *session, const int64_t *dims) {
    const Executable *executable = session->executable;
    session->bound = false;
    Context *binding = context_renew(session->context, &session->binding);
    session->dims = duplicate(binding, dims, (size_t)executable->dims.count, sizeof *dims);
    for (int i = 0; i < session->rank_count; i++) {
        Rank *rank = &session->ranks[i];
        rank->evaluation = evaluate_batched(binding, executable, session->dims, session->first_rank + i,
                                            session->options.batching);
        rank->plan = plan_memory(binding, &rank->evaluation, !session->options.isolate_buffers);
    }
    match_weights(session);
    count_room(session);
}

void require_room_to_run(Context *context, const Executable *executable, const int64_t *dims) {
    Context *trial = context_child(context);
    Session *session = session_create(trial, executable, (SessionOptions){0});
    session->call = trial;
    plan_all_memory(session, dims);
    context_destroy(trial);
}

static void rebind(Session *session, const int64_t *dims) {
    plan_all_memory(session, dims);
    if (!session->opened)
        open_devices(session);
    if (!session->kept[ARENA_PARAMETERS])
        derive_masks(session->call, session->sources, session->executable->parameters.count,
                     session->options.job);
    team_run(session->team, bind_rank, session);
    session->bound = session->kept[ARENA_PARAMETERS] = session->kept[ARENA_CACHE] = true;
    if (!session->announced)
        announce(session);
}

void session_bind(Session *session, const int64_t *dims) {
    context_renew(session->context, &session->call);
    if (!session->bound ||
        memcmp(dims, session->dims, (size_t)session->executable->dims.count * sizeof *dims) != 0)
        rebind(session, dims);
}

void session_forget_cache(Session *session) {
    session->bound = session->kept[ARENA_CACHE] = false;
}

const Rank *session_rank(const Session *session, int index) {
    bool is_here = index >= session->first_rank && index - session->first_rank < session->rank_count;
    return is_here ? &session->ranks[index - session->first_rank] : NULL;
}

const Evaluation *session_evaluation(const Session *session) {
    return &session->ranks[0].evaluation;
}

Job *session_job(const Session *session) {
    return session->options.job;
}

Trace *session_trace(const Session *session) {
    return session->trace;
}

static void run_task(Member *member, void *argument) {
    const Session *session = argument;
    session->task(&session->ranks[member->index], member, session->argument);
}

void session_on_ranks(Session *session, RankTask *task, void *argument) {
    session->task = task;
    session->argument = argument;
    team_run(session->team, run_task, session);
}
