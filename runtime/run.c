#include "runtime/session.h"

#include "runtime/host_memory.h"
#include "runtime/inputs.h"

struct Runner {
    Context *context;
    const Executable *executable;
    SessionOptions options;
    Session *session;
    Context *call;           // lasts until the next call, so that failed calls do not pile up
    Context *sizing;         // owns `sizes`
    Evaluation sizes;        // for the dims of the last call; zeroed if they did not fit
    const TensorSet *inputs; // of the last call, completed
    const bool *left_out;    // of the last run_bind, by output
};

// By port, where the host wants it.
struct Results {
    const bool *left_out; // by output
    void **outputs;
    void **pieces; // by output, then by rank; NULL unless they are wanted
    int64_t **ids;
};

typedef struct {
    RankFeed feed;
    const Results *results;
} RunTask;

Runner *runner_create(Context *context, const Executable *executable, SessionOptions options) {
    Runner runner = {context, executable, options, .session = session_create(context, executable, options)};
    return duplicate(context, &runner, 1, sizeof runner);
}

Session *runner_session(const Runner *runner) {
    return runner->session;
}

// Each decoded token has the dims of the one before.
static const Evaluation *sizes_for(Runner *runner, const int64_t *dims) {
    size_t count = (size_t)runner->executable->dims.count;
    if (runner->sizes.values && memcmp(runner->sizes.dims, dims, count * sizeof *dims) == 0)
        return &runner->sizes;
    runner->sizes = (Evaluation){0};
    Context *sizing = context_renew(runner->context, &runner->sizing);
    runner->sizes =
        evaluate_formulas(sizing, runner->executable, duplicate(sizing, dims, count, sizeof *dims), 0);
    return &runner->sizes;
}

static void check_ids_and_bind(Runner *runner, const TensorSet *given, const int64_t *dims) {
    Context *call = runner->call;
    const TensorSet *inputs = runner->inputs = complete_inputs(call, sizes_for(runner, dims), given);
    agree_on_inputs(call, runner->options.job, runner->executable, inputs, dims, "the start of a run");
    report_ids(call, check_positions(call, runner->executable, inputs, given));
    report_ids(call, check_input_ids(call, sizes_for(runner, dims), inputs));
    session_bind(runner->session, dims);
}

// By output: whether it needs an input that is not given. Throws if that leaves nothing, or less than is
// asked.
static const bool *find_left_out(const Runner *runner, const TensorSet *given) {
    const Executable *executable = runner->executable;
    const Ports *outputs = &executable->outputs;
    bool *left_out = NEW_ARRAY(runner->call, bool, outputs->count);
    for (int i = 0, count = 0; i < outputs->count; i++) {
        const Port *absent = absent_input_behind(executable, outputs->items[i].name, given);
        left_out[i] = absent != NULL;
        if (absent && (++count == outputs->count || runner->options.needs_all_outputs))
            throw_missing_input(runner->call, executable, absent, given);
    }
    return left_out;
}

void run_bind(Runner *runner, const TensorSet *inputs) {
    Context *call = context_renew(runner->context, &runner->call);
    const int64_t *dims = check_inputs(call, runner->executable, inputs);
    runner->left_out = find_left_out(runner, inputs);
    check_causal_inputs(call, runner->executable, inputs);
    check_ids_and_bind(runner, inputs, dims);
}

void run_bind_dims(Runner *runner, const TensorSet *inputs, const int64_t *dims) {
    context_renew(runner->context, &runner->call);
    check_ids_and_bind(runner, inputs, dims);
}

void *add_result(Context *context, TensorSet *set, const char *name, DType dtype, Extents extents) {
    void *data = host_allocate(context, extents_elements(&extents) * dtype_bytes(dtype));
    tensor_set_add_memory(set, name, dtype, &extents, data);
    return data;
}

static void add_pieces(Context *context, const Runner *runner, TensorSet *set, void **pieces) {
    const Executable *executable = runner->executable;
    const Evaluation *own = session_evaluation(runner->session);
    int ranks = mesh_ranks(executable->mesh);
    for (int rank = 0; rank < ranks; rank++) {
        Context *work = context_child(context);
        Evaluation evaluation = evaluate_batched(work, executable, own->dims, rank, own->batching);
        for (int i = 0; i < executable->outputs.count; i++) {
            if (runner->left_out[i])
                continue;
            const Port *port = &executable->outputs.items[i];
            Selection piece = port_selection(work, &evaluation, port);
            pieces[i * ranks + rank] =
                add_result(context, set, format_string(work, "rank%d.%s", rank, port->name), port->declared,
                           selection_extents(&piece));
        }
        context_destroy(work);
    }
}

Results *run_results(Context *context, const Runner *runner, TensorSet *set) {
    const Executable *executable = runner->executable;
    const Ports *outputs = &executable->outputs;
    const Evaluation *own = session_evaluation(runner->session);
    bool gets_outputs = own->rank == 0;
    Results *results = NEW(context, Results);
    results->left_out = runner->left_out;
    results->outputs = NEW_ARRAY(context, void *, outputs->count);
    for (int i = 0; i < outputs->count && gets_outputs; i++) {
        const Port *port = &outputs->items[i];
        if (!runner->left_out[i])
            results->outputs[i] =
                add_result(context, set, port->name, port->declared, port_extents(context, own, port));
    }
    if (runner->options.per_rank)
        results->pieces = NEW_ARRAY(context, void *, mesh_ranks(executable->mesh) * outputs->count);
    if (results->pieces && gets_outputs)
        add_pieces(context, runner, set, results->pieces);
    results->ids = computed_ids_allocate(context, own);
    return results;
}

Results *run_no_results(Context *context, const Runner *runner) {
    int count = runner->executable->outputs.count;
    bool *left_out = NEW_ARRAY(context, bool, count);
    for (int i = 0; i < count; i++)
        left_out[i] = true;
    Results results = {left_out, .ids = computed_ids_allocate(context, session_evaluation(runner->session))};
    return duplicate(context, &results, 1, sizeof results);
}

static void execute_rank(Rank *rank, Member *member, void *argument) {
    const RunTask *task = argument;
    const Results *results = task->results;
    const Ports *outputs = &rank->executable->outputs;
    rank_feed(rank, &task->feed);
    // A bad input on one rank must not leave the others inside a collective.
    team_barrier(member, "the start of the run");
    rank_start(rank, ROUTINE_RUN);
    computed_ids_expect(rank);
    int own = rank->evaluation.rank;
    VEC_EACH (port, outputs)
        if (!results->left_out[port - outputs->items] &&
            (results->pieces || first_holder(rank->executable, port, own) == own))
            rank_expect(rank, port);
    rank_finish(rank);
    for (int i = 0; i < outputs->count; i++) {
        if (results->left_out[i])
            continue;
        const Port *port = &outputs->items[i];
        rank_fetch_into_whole(rank, port, results->outputs[i]);
        if (results->pieces)
            rank_fetch_pieces(rank, port, &results->pieces[i * mesh_ranks(rank->executable->mesh)]);
    }
    computed_ids_fetch(rank, results->ids);
}

void run_execute(Runner *runner, const Results *results) {
    RankFeed feed = {runner->inputs, .random = {[RANDOM_SEED] = (int64_t)runner->options.seed,
                                                [RANDOM_STEP] = runner->options.step,
                                                [RANDOM_UPDATES] = runner->options.step}};
    session_on_ranks(runner->session, execute_rank, &(RunTask){feed, results});
    report_ids(runner->call,
               check_computed_ids(runner->call, session_evaluation(runner->session), results->ids));
}
