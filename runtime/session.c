#include "runtime/session_state.h"

#include "runtime/cpu/cpu.h"

#include <sys/param.h>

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

typedef struct {
    Rank *ranks;
    RankTask *task;
    void *argument;
} RankCall;

static void run_task(Member *member, void *argument) {
    const RankCall *call = argument;
    call->task(&call->ranks[member->index], member, call->argument);
}

void session_on_ranks(Session *session, RankTask *task, void *argument) {
    team_run(session->team, run_task, &(RankCall){session->ranks, task, argument});
}
