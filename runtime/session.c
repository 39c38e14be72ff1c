#include "runtime/session.h"

#include "runtime/comm/signal.h"
#include "runtime/cpu/cpu_device.h"
#include "runtime/cuda/cuda_device.h"
#include "runtime/host_memory.h"
#include "runtime/inputs.h"
#include "runtime/io/weights.h"
#include "runtime/rank.h"

#include <sys/param.h>

// By port, where the host wants it.
struct Results {
    void **outputs, **checked;
    void **pieces; // by rank, then by output
};

struct Session {
    Context *context;
    const Executable *executable;
    SessionOptions options;
    const DeviceKind *kind;
    Context *devices; // owns the two below
    Device *device;
    Team *team;
    int rank_count;
    Rank *ranks;

    Context *call;    // lasts until the next one, so that failed calls do not pile up
    Context *binding; // of the dims below
    const int64_t *dims;
    bool opened, bound, announced;
    bool loaded;
    int64_t *loaded_sizes; // MAX_AXES for each parameter

    // For the task that the ranks are running.
    const StoredTensor **weights;
    int64_t *room;
    const TensorSet *inputs;
    const Results *results;
};

static void open_rank(Member *member, void *argument) {
    Session *session = argument;
    rank_open(&session->ranks[member->index], member, session->executable, session->kind, session->device);
}

Session *session_create(Context *context, const Executable *executable, SessionOptions options) {
    int ranks = executable_ranks(executable);
    if (ranks > MAX_LOCAL_RANKS)
        throw_error(context, "%d ranks are more than the limit of %d in one process", ranks, MAX_LOCAL_RANKS);
    Session *session = NEW(context, Session);
    *session = (Session){
        .context = context,
        .executable = executable,
        .options = options,
        .kind = executable->target == TARGET_CUDA ? cuda_device(context) : &CPU_DEVICE,
        .rank_count = ranks,
        .ranks = NEW_ARRAY(context, Rank, ranks),
        .loaded_sizes = NEW_ARRAY(context, int64_t, executable->parameters.count * MAX_AXES),
    };
    return session;
}

// This may compile the kernels, so it waits until the inputs, the weights and the sizes are known to be good.
static void open_devices(Session *session) {
    Context *context = context_renew(session->context, &session->devices);
    int threads = session->options.threads ? session->options.threads : available_cores();
    DeviceSetup setup = {session->executable, session->rank_count, threads};
    session->device = session->kind->open(context, duplicate(context, &setup, 1, sizeof setup));
    session->team = team_create(context, session->rank_count, session->options.timeout);
    team_run(session->team, open_rank, session);
    session->opened = true;
}

// Parameters are loaded once, unless their shapes depend on a dim that has changed.
static void match_weights(Session *session) {
    const Ports *parameters = &session->executable->parameters;
    WantedTensor *wanted = NEW_ARRAY(session->call, WantedTensor, parameters->count);
    for (int i = 0; i < parameters->count; i++) {
        const Port *port = &parameters->items[i];
        wanted[i] =
            (WantedTensor){port->name, port->aliases, port->declared, .needed = port->buffer != NO_BUFFER};
        if (!wanted[i].needed)
            continue;
        wanted[i].extents = port_extents(session->call, &session->ranks[0].evaluation, port);
        int64_t *loaded_sizes = &session->loaded_sizes[i * MAX_AXES];
        session->loaded &= memcmp(loaded_sizes, wanted[i].extents.sizes, sizeof wanted[i].extents.sizes) == 0;
        memcpy(loaded_sizes, wanted[i].extents.sizes, sizeof wanted[i].extents.sizes);
    }
    session->weights = NULL;
    if (!session->loaded && session->options.weights)
        session->weights = weights_match(session->call, session->options.weights, wanted, parameters->count);
}

static void load_parameters(const Session *session, Rank *rank) {
    rank_allocate(rank, ARENA_PARAMETERS, session->options.isolate_buffers);
    for (int i = 0; i < session->executable->parameters.count; i++) {
        const Port *port = &session->executable->parameters.items[i];
        if (port->buffer == NO_BUFFER)
            continue;
        if (session->weights)
            rank_load(rank, port, session->weights[i]);
        else
            rank_initialize(rank, port, session->options.seed);
    }
}

static void bind_rank(Member *member, void *argument) {
    const Session *session = argument;
    Rank *rank = &session->ranks[member->index];
    rank_release(rank, ARENA_WORK);
    if (!session->loaded)
        rank_release(rank, ARENA_PARAMETERS);
    // Every rank must see the room that is left after all have released, and before any allocates.
    team_barrier(member, "the release of memory");
    rank->kind->require_room(rank->device, session->room);
    team_barrier(member, "the check of memory");
    if (!session->loaded)
        load_parameters(session, rank);
    rank_allocate(rank, ARENA_WORK, session->options.isolate_buffers);
    rank_prepare_commands(rank);
}

int64_t session_planned_bytes(const Session *session, int rank) {
    const int64_t *bytes = session->ranks[rank].plan.arena_bytes;
    return bytes[ARENA_WORK] + bytes[ARENA_PARAMETERS];
}

static int64_t port_bytes(Context *context, const Evaluation *evaluation, const Port *port) {
    Extents extents = port_extents(context, evaluation, port);
    return extents_elements(&extents) * dtype_bytes(port->declared);
}

static void count_room(Session *session) {
    Context *context = session->call;
    session->room = NEW_ARRAY(context, int64_t, session->rank_count);
    int64_t host_bytes = 0;
    for (int i = 0; i < session->rank_count; i++) {
        const Rank *rank = &session->ranks[i];
        session->room[i] =
            session->loaded ? rank->plan.arena_bytes[ARENA_WORK] : session_planned_bytes(session, i);
        VEC_EACH (port, &session->executable->outputs)
            host_bytes += (i == 0 ? port_bytes(context, &rank->evaluation, port) : 0) +
                          (session->options.per_rank ? rank->plan.bytes[port->buffer] : 0);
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
        most = MAX(most, session_planned_bytes(session, i));
    notify(session->call, "%s; a rank holds at most %s",
           session->kind->describe(session->call, session->device), format_bytes(session->call, most));
    session->announced = true;
}

static void plan(Session *session, const int64_t *dims) {
    const Executable *executable = session->executable;
    session->bound = false;
    Context *binding = context_renew(session->context, &session->binding);
    session->dims = duplicate(binding, dims, (size_t)executable->dims.count, sizeof *dims);
    for (int i = 0; i < session->rank_count; i++) {
        Rank *rank = &session->ranks[i];
        rank->evaluation = evaluate_formulas(binding, executable, dims, i);
        rank->plan = plan_memory(binding, &rank->evaluation, !session->options.isolate_buffers);
    }
    match_weights(session);
    count_room(session);
}

void require_room_to_run(Context *context, const Executable *executable, const int64_t *dims) {
    Context *trial = context_child(context);
    Session *session = session_create(trial, executable, (SessionOptions){0});
    session->call = trial;
    plan(session, dims);
    context_destroy(trial);
}

static void rebind(Session *session, const int64_t *dims) {
    plan(session, dims);
    if (!session->opened)
        open_devices(session);
    team_run(session->team, bind_rank, session);
    session->bound = session->loaded = true;
    if (!session->announced)
        announce(session);
}

void session_bind(Session *session, const TensorSet *inputs) {
    const Executable *executable = session->executable;
    Context *call = context_renew(session->context, &session->call);
    const int64_t *dims = check_inputs(call, executable, inputs);
    if (!session->bound || memcmp(dims, session->dims, (size_t)executable->dims.count * sizeof *dims) != 0)
        rebind(session, dims);
}

static void *add_result(Context *context, TensorSet *set, const char *name, DType dtype, Extents extents) {
    void *data = host_allocate(context, extents_elements(&extents) * dtype_bytes(dtype));
    if (set)
        tensor_set_add_memory(set, name, dtype, &extents, data);
    return data;
}

Results *session_results(Context *context, const Session *session, TensorSet *set) {
    const Executable *executable = session->executable;
    const Evaluation *first = &session->ranks[0].evaluation;
    int count = executable->outputs.count;
    Results *results = NEW(context, Results);
    *results =
        (Results){NEW_ARRAY(context, void *, count), NEW_ARRAY(context, void *, executable->guards.count),
                  NEW_ARRAY(context, void *, count * session->rank_count)};
    for (int i = 0; i < count; i++) {
        const Port *port = &executable->outputs.items[i];
        results->outputs[i] =
            add_result(context, set, port->name, port->declared, port_extents(context, first, port));
    }
    for (int i = 0; i < executable->guards.count; i++) {
        const Guard *guard = &executable->guards.items[i];
        if (guard->input < 0)
            results->checked[i] =
                add_result(context, NULL, "", DTYPE_I64, port_extents(context, first, &guard->computed));
    }
    for (int i = 0; session->options.per_rank && i < count * session->rank_count; i++) {
        const Port *port = &executable->outputs.items[i % count];
        Selection piece = port_selection(context, &session->ranks[i / count].evaluation, port);
        results->pieces[i] =
            add_result(context, set, format_string(context, "rank%d.%s", i / count, port->name),
                       port->declared, selection_extents(&piece));
    }
    return results;
}

static void fetch(Rank *rank, int index, const Port *port, void *whole) {
    if (port->split_axis != NO_AXIS)
        rank_fetch_into_whole(rank, port, whole);
    else if (index == 0)
        rank_fetch_piece(rank, port, whole);
}

static void execute_rank(Member *member, void *argument) {
    const Session *session = argument;
    const Executable *executable = session->executable;
    const Results *results = session->results;
    Rank *rank = &session->ranks[member->index];
    VEC_EACH (port, &executable->inputs)
        if (port->buffer != NO_BUFFER)
            rank_load(rank, port, tensor_set_find(session->inputs, port->name));
    const int64_t random[RANDOM_COUNT] = {
        [RANDOM_SEED] = (int64_t)session->options.seed, [RANDOM_STEP] = session->options.step};
    rank_fill(rank, executable->random, random, sizeof random);
    // A bad input on one rank must not leave the others inside a collective.
    team_barrier(member, "the start of the run");
    rank_execute(rank, ROUTINE_RUN);
    for (int i = 0; i < executable->outputs.count; i++) {
        fetch(rank, member->index, &executable->outputs.items[i], results->outputs[i]);
        if (session->options.per_rank)
            rank_fetch_piece(rank, &executable->outputs.items[i],
                             results->pieces[member->index * executable->outputs.count + i]);
    }
    for (int i = 0; i < executable->guards.count; i++)
        if (results->checked[i])
            fetch(rank, member->index, &executable->guards.items[i].computed, results->checked[i]);
}

void session_execute(Session *session, const TensorSet *inputs, const Results *results) {
    session->inputs = inputs;
    session->results = results;
    team_run(session->team, execute_rank, session);
    for (int i = 0; i < session->executable->guards.count; i++)
        if (results->checked[i])
            check_ids(session->call, &session->ranks[0].evaluation, &session->executable->guards.items[i],
                      results->checked[i]);
}
