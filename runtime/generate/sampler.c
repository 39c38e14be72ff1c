// The host's side of sampling: it queues steps, and takes their ids as they arrive.
//
// What is queued follows from the ids that have been taken, and never from how far a device has come. So all
// ranks queue the same steps.
#include "runtime/generate/sampler_state.h"

#include "runtime/host_memory.h"
#include "runtime/random.h"

#include <assert.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/param.h>

static_assert((int)DRAW_FAILED == (int)NO_ID, "ids are passed on as they are");

#define SHARING "the sharing of logits"

typedef struct {
    Sampler *sampler;
    const SampledRow *rows;
    const TensorSet *inputs;
    int64_t first_step, end_step; // to queue
    int text;                     // to fetch
} SamplerTask;

Sampler *sampler_create(Context *context, const Executable *executable, Session *session,
                        int64_t vocabulary) {
    Sampler *sampler = NEW(context, Sampler);
    *sampler = (Sampler){context, .session = session, executable, vocabulary};
    const Port *logits = logits_port(sampler);
    int along_tp = logits->splits[MESH_TP].axis;
    const PortSplit *along_dp = &logits->splits[MESH_DP];
    if (vocabulary > INT32_MAX - DRAW_CHUNK_IDS)
        throw_error(context, OUTPUT_LOGITS " has %" PRId64 " ids, but generation takes at most %d",
                    vocabulary, INT32_MAX - DRAW_CHUNK_IDS);
    if (logits->stored != DTYPE_F32 || logits->buffer == NO_BUFFER ||
        (along_tp != NO_AXIS && along_tp != logits->rank - 1) ||
        (along_dp->axis != NO_AXIS && (along_dp->axis != 0 || along_dp->ranges.count != 1)))
        throw_error(context, "the program is damaged: its ranks do not hold " OUTPUT_LOGITS
                             " as generation needs them");
    return sampler;
}

static int64_t row_bytes(const Sampler *sampler) {
    return sampler->vocabulary * (int64_t)sizeof(float);
}

// The room for logits is untouched unless they are asked for, which then cannot fail for want of it.
void sampler_start(Sampler *sampler, const GenerateSettings *settings, int texts) {
    sampler->can_follow = false;
    sampler->text_count = 0;
    sampler->settings = settings;
    Context *request = context_renew(sampler->context, &sampler->request);
    sampler->texts = NEW_ARRAY(request, SampledText, texts);
    for (; sampler->text_count < texts; sampler->text_count++)
        sampler->texts[sampler->text_count] =
            (SampledText){-1, .logits = host_allocate(request, row_bytes(sampler))};
}

static void open_ranks(Sampler *sampler) {
    Job *job = session_job(sampler->session);
    int ranks = job ? 1 : mesh_ranks(sampler->executable->mesh);
    bool lacks_kernels = false, runs_ahead = strategy_tunes(&sampler->executable->strategy, TUNING_RUN_AHEAD);
    for (int i = 0; i < ranks; i++) {
        const Rank *rank = session_rank(sampler->session, job_rank(job) + i);
        lacks_kernels |= !rank->kind->can_draw(rank->device);
        runs_ahead &= rank->kind->mark != NULL;
    }
    sampler->has_kernels = !job_any(sampler->call, job, lacks_kernels, "the start of sampling");
    sampler->slots = sampler->has_kernels && runs_ahead ? DRAW_SLOTS : 1;
    RankSampler *all = NEW_ARRAY(sampler->context, RankSampler, ranks);
    for (int i = 0; i < ranks; i++)
        all[i] = (RankSampler){sampler, .is_on_host = !sampler->has_kernels};
    sampler->ranks = all;
}

// The host checks the ids of a step that it feeds, and a trace times one step at a time.
static bool needs_host_between_steps(const Sampler *sampler) {
    const Executable *executable = sampler->executable;
    VEC_EACH (guard, &executable->guards)
        if (guard->input < 0 || strcmp(executable->inputs.items[guard->input].name, INPUT_IDS) != 0 ||
            formula_value(sampler->call, session_evaluation(sampler->session), guard->count) <
                sampler->vocabulary)
            return true;
    return executable->decoding != DECODING_CACHED || executable->controls != NO_BUFFER ||
           executable->random != NO_BUFFER || !sampler->has_kernels || session_trace(sampler->session);
}

// Each input must be one integer for each row that the rank has logits of.
static bool device_can_feed(const Sampler *sampler) {
    const Port *inputs[DRAW_MOST_INPUTS];
    if (needs_host_between_steps(sampler) || !list_fed_inputs(sampler->executable, inputs))
        return false;
    for (int i = 0; i < DRAW_MOST_INPUTS; i++) {
        const Port *port = inputs[i];
        if (port &&
            (port->stored != DTYPE_I64 || port->splits[MESH_TP].axis != NO_AXIS ||
             port->splits[MESH_DP].axis != logits_port(sampler)->splits[MESH_DP].axis ||
             port_elements(sampler->call, session_evaluation(sampler->session), port) != sampler->row_count))
            return false;
    }
    return true;
}

static void take_rows(Sampler *sampler, const SampledRow *rows) {
    sampler->row_count =
        port_extents(sampler->call, session_evaluation(sampler->session), logits_port(sampler)).sizes[0];
    sampler->rows = NEW_ARRAY(context_renew(sampler->context, &sampler->batch), BatchRow, sampler->row_count);
    sampler->most_steps = 0;
    for (int64_t i = 0; i < sampler->row_count; i++) {
        int64_t left = rows[i].ids ? sampler->settings->most_new_ids - rows[i].number : 0;
        sampler->rows[i] = (BatchRow){rows[i].text, rows[i].number, left, left > 0};
        sampler->most_steps = MAX(sampler->most_steps, left);
    }
}

static int slot_of(const Sampler *sampler, int64_t step) {
    return (int)(step % sampler->slots);
}

static void write_keys(const RankSampler *own, int64_t step) {
    const Sampler *sampler = own->sampler;
    unsigned long long *keys = draw_host_keys(own) + slot_of(sampler, step) * sampler->row_count;
    for (int64_t i = 0; i < sampler->row_count && sampler->settings->sampling.temperature != 0; i++) {
        char name[64];
        snprintf(name, sizeof name, "token %" PRId64 " of text %d", sampler->rows[i].number + step,
                 sampler->rows[i].text);
        keys[i] = random_key(sampler->settings->seed, name);
    }
}

static void choose_on_rank(Rank *rank, Member *member, void *argument) {
    const SamplerTask *task = argument;
    RankSampler *own = &task->sampler->ranks[member->index];
    own->rank = rank;
    draw_seed(own, task->rows, task->inputs);
    own->plan = draw_plan(own);
    write_keys(own, 0);
    // A lack of memory on one rank must not leave the others inside a collective.
    team_barrier(member, "the start of sampling");
    draw_queue(own);
    rank->kind->finish(rank->device);
}

bool sequence_ends(const GenerateSettings *settings, int64_t number, int64_t id) {
    bool ends = id == NO_ID || number + 1 == settings->most_new_ids;
    VEC_EACH (stop, &settings->stops)
        ends |= id == *stop;
    return ends;
}

static void take_ids(Sampler *sampler, int64_t *ids) {
    int slot = slot_of(sampler, sampler->taken++);
    const long long *arrived = draw_host_ids(sampler->ranks) + slot * sampler->row_count;
    for (int64_t i = 0; i < sampler->row_count; i++) {
        BatchRow *row = &sampler->rows[i];
        if (!row->is_running)
            continue;
        ids[i] = arrived[i];
        sampler->texts[row->text].slot = slot;
        sampler->texts[row->text].is_fetched = false;
        row->is_running = !sequence_ends(sampler->settings, row->number + sampler->taken - 1, ids[i]);
    }
}

void sampler_choose(Sampler *sampler, const SampledRow *rows, const TensorSet *inputs, int64_t *ids) {
    context_renew(sampler->context, &sampler->call);
    sampler->can_follow = false;
    if (!sampler->ranks)
        open_ranks(sampler);
    take_rows(sampler, rows);
    sampler->can_follow = device_can_feed(sampler);
    sampler->queued = sampler->taken = 0;
    session_on_ranks(sampler->session, choose_on_rank, &(SamplerTask){sampler, rows, .inputs = inputs});
    sampler->queued = 1;
    take_ids(sampler, ids);
}

static void follow_on_rank(Rank *rank, Member *member, void *argument) {
    const SamplerTask *task = argument;
    const Sampler *sampler = task->sampler;
    RankSampler *own = &sampler->ranks[member->index];
    for (int64_t step = task->first_step; step < task->end_step; step++) {
        write_keys(own, step);
        draw_queue_step(own, slot_of(sampler, step));
        if (sampler->slots > 1)
            rank->kind->mark(rank->device, slot_of(sampler, step));
    }
    if (task->end_step > sampler->taken + 1)
        rank->kind->await_mark(rank->device, slot_of(sampler, sampler->taken));
    else
        rank->kind->finish(rank->device);
}

void sampler_follow(Sampler *sampler, bool may_run_ahead, int64_t *ids) {
    int64_t end = MIN(sampler->taken + (may_run_ahead ? sampler->slots : 1), sampler->most_steps);
    SamplerTask task = {sampler, .first_step = sampler->queued, MAX(end, sampler->queued)};
    sampler->queued = task.end_step;
    session_on_ranks(sampler->session, follow_on_rank, &task);
    take_ids(sampler, ids);
}

bool sampler_can_follow(const Sampler *sampler) {
    return sampler->can_follow;
}

bool sampler_is_ahead(const Sampler *sampler) {
    return sampler->queued > sampler->taken;
}

static void finish_on_rank(Rank *rank, Member *member UNUSED, void *argument UNUSED) {
    rank->kind->finish(rank->device);
}

void sampler_drop(Sampler *sampler) {
    bool was_ahead = sampler_is_ahead(sampler);
    sampler->can_follow = false;
    sampler->queued = sampler->taken;
    if (was_ahead)
        session_on_ranks(sampler->session, finish_on_rank, NULL);
}

static void fetch_on_rank(Rank *rank UNUSED, Member *member, void *argument) {
    const SamplerTask *task = argument;
    RankSampler *own = &task->sampler->ranks[member->index];
    if (own->texts.items[task->text].has_last)
        draw_fetch_logits(own, task->text, task->sampler->texts[task->text].logits);
}

// Each process has its piece among zeros, and gets the whole.
static void join_pieces(Sampler *sampler, bool has_piece, unsigned char *logits) {
    Context *call = context_renew(sampler->context, &sampler->call);
    int64_t bytes = row_bytes(sampler);
    Job *job = session_job(sampler->session);
    const bool *holders = job_share(call, job, &has_piece, sizeof has_piece, SHARING);
    unsigned char *received = allocate(call, (size_t)MIN(bytes, JOB_CHUNK_BYTES), 1);
    for (int64_t done = 0; done < bytes; done += JOB_CHUNK_BYTES) {
        int64_t length = MIN(bytes - done, JOB_CHUNK_BYTES);
        if (job_rank(job) != 0 && has_piece)
            job_send(call, job, logits + done, length, SHARING);
        for (int sender = 1; sender < job_size(job) && job_rank(job) == 0; sender++) {
            if (!holders[sender])
                continue;
            job_receive(call, job, sender, received, length, SHARING);
            for (int64_t i = 0; i < length; i++)
                logits[done + i] |= received[i];
        }
    }
    job_broadcast(call, job, logits, bytes, SHARING);
}

const float *sampler_logits(Sampler *sampler, int text) {
    if (text < 0 || text >= sampler->text_count || sampler->texts[text].slot < 0)
        return NULL;
    SampledText *wanted = &sampler->texts[text];
    if (wanted->is_fetched)
        return wanted->logits;
    memset(wanted->logits, 0, (size_t)row_bytes(sampler));
    session_on_ranks(sampler->session, fetch_on_rank, &(SamplerTask){sampler, .text = text});
    if (session_job(sampler->session))
        join_pieces(sampler, sampler->ranks->texts.items[text].has_last, (unsigned char *)wanted->logits);
    wanted->is_fetched = true;
    return wanted->logits;
}
