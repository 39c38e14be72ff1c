// In a meeting each rank sends the root its part, and gets one answer.
#include "runtime/comm/job_state.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

typedef struct Meeting Meeting;

struct Meeting {
    Job *job;
    const char *purpose;
    Bytes mine;
    // On the root: makes the answer from the parts, by rank. NULL answers with the root's own.
    Bytes (*conclude)(Context *context, const Job *job, const Bytes *parts);
    int sender; // of a transfer
    Context *held;
    Bytes answer;
    bool is_over;
};

static bool has_part(const Job *job, int rank) {
    return job->peers[rank].parts.first != NULL;
}

// False if the job has failed.
static bool receive_part(Meeting *meeting, int rank, Bytes *part) {
    Job *job = meeting->job;
    if (!job_wait(job, has_part, rank))
        return false;
    Message *message = queue_take(&job->peers[rank].parts, NULL);
    defer(meeting->held, free, message);
    Bytes body = message_body(message);
    const char *purpose = body.data;
    *part = (Bytes){purpose + strlen(purpose) + 1, body.length - strlen(purpose) - 1};
    if (strcmp(purpose, meeting->purpose) == 0)
        return true;
    job_abort(job, "error: %s is at %.500s while rank %d is at %.500s; all ranks need the same command",
              rank_text(meeting->held, job, rank), purpose, job->placing.rank, meeting->purpose);
    return false;
}

static void send_part(const Meeting *meeting, int rank, Bytes part) {
    if (!meeting->job->failed)
        job_post(meeting->job, rank, MESSAGE_PART, meeting->purpose, part);
}

static void meet_as_peer(Meeting *meeting) {
    send_part(meeting, ROOT, meeting->mine);
    meeting->is_over = receive_part(meeting, ROOT, &meeting->answer);
}

static void meet_as_root(Meeting *meeting) {
    const Job *job = meeting->job;
    Bytes *parts = NEW_ARRAY(meeting->held, Bytes, job->placing.size);
    parts[ROOT] = meeting->mine;
    EACH_PEER (rank, job)
        if (!receive_part(meeting, rank, &parts[rank]))
            return;
    meeting->answer = meeting->conclude ? meeting->conclude(meeting->held, job, parts) : meeting->mine;
    meeting->is_over = !job->failed;
    EACH_PEER (rank, job)
        send_part(meeting, rank, meeting->answer);
}

// The root asks for each chunk, so that it never holds more than one.
static void transfer(Meeting *meeting) {
    if (is_root(meeting->job)) {
        send_part(meeting, meeting->sender, (Bytes){0});
        meeting->is_over = receive_part(meeting, meeting->sender, &meeting->answer);
    } else if (receive_part(meeting, ROOT, &meeting->answer)) {
        send_part(meeting, ROOT, meeting->mine);
        meeting->is_over = true;
    }
}

typedef struct {
    Meeting *meeting;
    Bytes room; // for the answer, which must fill it; or NULL, to get a copy from malloc
} MeetingCall;

static void keep_answer(MeetingCall *call) {
    Meeting *meeting = call->meeting;
    if (!call->room.data)
        call->room = (Bytes){calloc(meeting->answer.length + 1, 1), meeting->answer.length};
    if (!call->room.data || meeting->answer.length != call->room.length) {
        meeting->is_over = false;
        throw_error(meeting->held, "rank %d has no room for the %zu bytes of %s", meeting->job->placing.rank,
                    meeting->answer.length, meeting->purpose);
    }
    if (call->room.length)
        memmove((void *)call->room.data, meeting->answer.data, call->room.length);
}

static void run_meeting(Context *context, void *argument) {
    MeetingCall *call = argument;
    Meeting *meeting = call->meeting;
    meeting->held = context_child(context);
    (meeting->sender ? transfer : is_root(meeting->job) ? meet_as_root : meet_as_peer)(meeting);
    if (meeting->is_over)
        keep_answer(call);
    context_destroy(meeting->held);
}

// Gives the answer: in `room` if that has data, or else in memory of `context`, with a zero after it.
static Bytes meet(Context *context, Meeting meeting, Bytes room) {
    Job *job = meeting.job;
    job->position += !meeting.sender;
    job_note_meeting(job, meeting.purpose);
    job_require_alive(context, job);
    MeetingCall call = {&meeting, room};
    job->waiting = true;
    job_run_locked(job, run_meeting, &call);
    job->waiting = false;
    if (!room.data)
        defer(context, free, (void *)call.room.data);
    if (!meeting.is_over)
        job_require_alive(context, job);
    return call.room;
}

static const Bytes NO_ANSWER = {"", 0};

void job_meet(Context *context, Job *job, const char *purpose) {
    if (job)
        meet(context, (Meeting){job, .purpose = purpose}, NO_ANSWER);
}

static Bytes join_flags(Context *context, const Job *job, const Bytes *parts) {
    unsigned *all = NEW(context, unsigned);
    for (int rank = 0; rank < job->placing.size; rank++) {
        unsigned flags = 0;
        memcpy(&flags, parts[rank].data, MIN(parts[rank].length, sizeof flags));
        *all |= flags;
    }
    return (Bytes){all, sizeof *all};
}

unsigned job_any(Context *context, Job *job, unsigned flags, const char *purpose) {
    Bytes mine = {&flags, sizeof flags};
    if (job)
        meet(context, (Meeting){job, purpose, mine, .conclude = join_flags}, mine);
    return flags;
}

static Bytes concatenate(Context *context, const Job *job, const Bytes *parts) {
    Text all = {.context = context};
    for (int rank = 0; rank < job->placing.size; rank++)
        text_append(&all, parts[rank].data, parts[rank].length);
    return (Bytes){all.bytes, all.length};
}

void *job_share(Context *context, Job *job, const void *mine, size_t bytes, const char *purpose) {
    if (!job)
        return duplicate(context, mine, 1, bytes);
    void *all = allocate(context, (size_t)job->placing.size, bytes);
    meet(context, (Meeting){job, purpose, {mine, bytes}, .conclude = concatenate},
         (Bytes){all, (size_t)job->placing.size * bytes});
    return all;
}

static Bytes chunk_at(const void *data, int64_t bytes, int64_t start) {
    return (Bytes){(const char *)data + start, (size_t)MIN(bytes - start, JOB_CHUNK_BYTES)};
}

void job_broadcast(Context *context, Job *job, void *data, int64_t bytes, const char *purpose) {
    for (int64_t start = 0; job && start < bytes; start += JOB_CHUNK_BYTES) {
        Bytes chunk = chunk_at(data, bytes, start);
        meet(context, (Meeting){job, purpose, .mine = is_root(job) ? chunk : NO_ANSWER}, chunk);
    }
}

void job_send(Context *context, Job *job, const void *data, int64_t bytes, const char *purpose) {
    for (int64_t start = 0; start < bytes; start += JOB_CHUNK_BYTES)
        meet(context, (Meeting){job, purpose, chunk_at(data, bytes, start), .sender = job->placing.rank},
             NO_ANSWER);
}

void job_receive(Context *context, Job *job, int sender, void *data, int64_t bytes, const char *purpose) {
    for (int64_t start = 0; start < bytes; start += JOB_CHUNK_BYTES)
        meet(context, (Meeting){job, purpose, .sender = sender}, chunk_at(data, bytes, start));
}

void job_agree(Context *context, Job *job, const Text *facts, const char *purpose) {
    if (!job)
        return;
    Context *agreeing = context_child(context);
    Bytes complaint = meet(
        agreeing, (Meeting){job, purpose, {text_string(facts), facts->length}, .conclude = compare_facts},
        (Bytes){0});
    if (complaint.length)
        throw_error(context, "at %s, %s", purpose, (const char *)complaint.data);
    context_destroy(agreeing);
}

typedef struct {
    Job *job;
    const char *message;
} SharedError;

static bool is_resumed(const Job *job, int unused) {
    (void)unused;
    return !job->awaits_resume;
}

static void report_error(Context *context, void *argument) {
    (void)context;
    const SharedError *error = argument;
    Job *job = error->job;
    job->awaits_resume = true;
    if (job->failed)
        return;
    if (is_root(job)) {
        job->peers[ROOT].error = job_message(job, ROOT, MESSAGE_ERROR, error->message, (Bytes){0});
        job->erred_at = fmin(job->erred_at, job->clock);
    } else {
        job_post(job, ROOT, MESSAGE_ERROR, error->message, (Bytes){0});
    }
    job_wait(job, is_resumed, ROOT);
}

bool job_share_error(Job *job, const char *message) {
    if (!job)
        return true;
    job->waiting = false;
    job_run_locked(job, report_error, &(SharedError){job, message});
    return !job->awaits_resume;
}
