#include "runtime/session.h"

#include "runtime/cpu/cpu.h"
#include "runtime/host_memory.h"
#include "runtime/library_calls.h"
#include "runtime/loading.h"

#include <inttypes.h>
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
    LibraryCalls library_calls;

    Context *call;    // lasts until the next call, so that failed calls do not pile up
    Context *binding; // owns `dims`, and what follows from them
    const int64_t *dims;
    bool opened, has_kernels, is_ready, bound, announced;
    bool kept[ARENAS];     // those whose contents the next bind leaves as they are
    int64_t *loaded_sizes; // MAX_AXES for each parameter
    int64_t reported_chunk_tokens;

    // For the task that the ranks are running.
    ParameterSource *sources;
    ParameterSources loaded; // parameters and moments
    bool device_converts;
    int64_t *room; // that each has yet to allocate
    atomic_bool lacks_room;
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
        .setup = {executable, ranks, own_threads(&options), options.job, options.first_gpu},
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

static void add_loaded(Session *session, ParameterSource source, DType declared) {
    Port *port = duplicate(session->call, source.port, 1, sizeof *port);
    port->declared = declared;
    source.port = port;
    VEC_PUSH(session->call, &session->loaded, source);
}

static void list_loaded(Session *session) {
    const Executable *executable = session->executable;
    const TensorSet *moments = session->options.moments;
    session->loaded = (ParameterSources){0};
    for (int i = 0; i < executable->parameters.count; i++) {
        const Port *port = session->sources[i].port;
        if (port)
            add_loaded(session, session->sources[i],
                       moments ? dtype_computed(port->declared) : port->declared);
    }
    VEC_EACH (moment, &executable->moments) {
        Port port = *moment;
        port.initializer.kind = INIT_ZEROS;
        add_loaded(session,
                   (ParameterSource){&port, port_extents(session->call, session_evaluation(session), &port),
                                     .tensor = moments ? tensor_set_find(moments, port.name) : NULL},
                   DTYPE_F32);
    }
}

static bool loads_in_parallel(const Session *session) {
    return strategy_tunes(&session->executable->strategy, TUNING_PARALLEL_LOAD);
}

static void prepare_loading(Session *session) {
    derive_masks(session->call, session->sources, session->executable->parameters.count,
                 session->options.job);
    list_loaded(session);
    session->device_converts = session->kind->load_converter && loads_in_parallel(session) &&
                               loading_wants_converter(&session->loaded) &&
                               session->kind->load_converter(session->call, session->device);
}

static void meet_all(const Rank *rank, Member *member, const char *purpose) {
    team_barrier(member, purpose);
    job_meet(member->context, rank->job, purpose);
}

static bool may_shrink_chunks(const Session *session) {
    return smaller_chunk_tokens(session_evaluation(session)) != 0;
}

static bool has_room(const Session *session, const Rank *rank) {
    TRY (rank->context) {
        rank->kind->require_room(rank->device, session->room);
        return true;
    }
    require_answer(rank->context);
    return false;
}

// Every rank must see the room that is left after all have released, and before any allocates.
static void check_room(Member *member, void *argument) {
    Session *session = argument;
    Rank *rank = &session->ranks[member->index];
    int64_t limit = session->options.memory_limit;
    meet_all(rank, member, "the release of memory");
    if (!may_shrink_chunks(session))
        rank->kind->require_room(rank->device, session->room);
    else if (!has_room(session, rank) || (limit && rank->plan.total_bytes > limit))
        session->lacks_room = true;
    meet_all(rank, member, "the check of memory");
}

// For other alternatives or chunks than were planned for. That changes the work arena alone.
static void plan_work_again(Session *session) {
    for (int i = 0; i < session->rank_count; i++) {
        Rank *rank = &session->ranks[i];
        session->room[i] -= rank->plan.arena_bytes[ARENA_WORK];
        rank->plan = plan_memory(session->binding, &rank->evaluation, !session->options.isolate_buffers);
        session->room[i] += rank->plan.arena_bytes[ARENA_WORK];
    }
}

// While any rank of the job lacks room, the chunks of all get smaller.
static void fit_into_room(Session *session) {
    for (;;) {
        session->lacks_room = false;
        team_run(session->team, check_room, session);
        if (!may_shrink_chunks(session) ||
            !job_any(session->call, session->options.job, session->lacks_room, "the size of chunks"))
            return;
        int64_t tokens = smaller_chunk_tokens(session_evaluation(session));
        for (int i = 0; i < session->rank_count; i++)
            session->ranks[i].evaluation.chunk_tokens = tokens;
        plan_work_again(session);
    }
}

static void report_chunks(Session *session) {
    int64_t tokens = session_evaluation(session)->chunk_tokens;
    if (session->executable->strategy.loss_chunk || tokens == USUAL_CHUNK_TOKENS ||
        tokens == session->reported_chunk_tokens)
        return;
    notify(session->call, "memory is short, so the head and its loss run as with --loss-chunk %" PRId64,
           tokens);
    session->reported_chunk_tokens = tokens;
}

static void make_room(Member *member, void *argument) {
    const Session *session = argument;
    for (Arena arena = 0; arena < ARENAS; arena++)
        if (!session->kept[arena])
            rank_release(&session->ranks[member->index], arena);
}

// The kernels may not be there yet. It meets no other rank, so that an error in compiling them finds all
// processes of a job at the same point.
static void load_rank(Member *member, void *argument) {
    const Session *session = argument;
    Rank *rank = &session->ranks[member->index];
    if (session->kept[ARENA_PARAMETERS])
        return;
    rank_allocate(rank, ARENA_PARAMETERS, session->options.isolate_buffers);
    int threads = rank_threads(session->setup.threads, member->count, member->index);
    if (loads_in_parallel(session))
        rank_load_in_parallel(rank, member, &session->loaded,
                              (LoadingMeans){threads, session->device_converts});
    else
        VEC_EACH (source, &session->loaded)
            rank_load(rank, source);
}

static void load_and_plan(Member *member, void *argument) {
    Session *session = argument;
    library_calls_plan(&session->library_calls, member, load_rank, session);
}

static void load_kernels(Member *caller, void *argument) {
    Session *session = argument;
    if (!session->has_kernels)
        session->kind->load_kernels(caller->context, session->device);
    session->has_kernels = true;
}

static void stay_idle(Member *member UNUSED, void *argument UNUSED) {
}

static void ready_rank(Member *member, void *argument) {
    const Session *session = argument;
    Rank *rank = &session->ranks[member->index];
    meet_all(rank, member, "the end of loading");
    rank->kind->ready_rank(rank->device);
}

// Libraries take memory when they are first used, so what is left is checked again.
static void ready_ranks(Session *session) {
    session->opened = false; // so that a failure has the devices opened anew
    team_run(session->team, ready_rank, session);
    session->opened = session->is_ready = true;
    for (int i = 0; i < session->rank_count; i++)
        session->room[i] -= session->ranks[i].plan.arena_bytes[ARENA_PARAMETERS];
    fit_into_room(session);
}

static void bind_rank(Member *member, void *argument) {
    const Session *session = argument;
    Rank *rank = &session->ranks[member->index];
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
        // Once the ranks hold memory, they check after they have released it, and may then take smaller
        // chunks.
        for (int i = 0; i < session->rank_count && !session->opened && !may_shrink_chunks(session); i++)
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
    if (library_calls_begin(session->binding, &session->library_calls, session->ranks, session->rank_count,
                            session->devices, session->device))
        plan_work_again(session);
    if (!session->kept[ARENA_PARAMETERS])
        prepare_loading(session);
    team_run(session->team, make_room, session);
    fit_into_room(session);
    if (!loads_in_parallel(session))
        team_run_beside(session->team, stay_idle, load_kernels, session);
    team_run_beside(session->team, load_and_plan, load_kernels, session);
    if (library_calls_agree(session->binding, &session->library_calls))
        plan_work_again(session);
    if (!session->is_ready && session->kind->ready_rank)
        ready_ranks(session);
    team_run(session->team, bind_rank, session);
    session->bound = session->kept[ARENA_PARAMETERS] = session->kept[ARENA_CACHE] = true;
    report_chunks(session);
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
