// In a meeting each rank sends the root its part, and gets one answer.
#include "runtime/comm/job_state.h"

#include <stdlib.h>
#include <sys/param.h>

typedef struct {
    Job *job;
    const char *purpose;
    Bytes mine;
    Bytes room; // for the answer, which must fill it; without data, it gets a copy from malloc
    // On the root: makes the answer from the parts, by rank. NULL answers with the root's own.
    Bytes (*conclude)(Context *context, const Job *job, const Bytes *parts);
    int sender; // of a transfer
    Context *held;
    Bytes answer;
    bool is_over;
} Meeting;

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

static void keep_answer(Meeting *meeting) {
    Bytes answer = meeting->answer, *room = &meeting->room;
    if (!room->data)
        *room = (Bytes){calloc(answer.length + 1, 1), answer.length};
    if (!room->data || answer.length != room->length) {
        meeting->is_over = false;
        throw_error(meeting->held, "rank %d has no room for the %zu bytes of %s", meeting->job->placing.rank,
                    answer.length, meeting->purpose);
    }
    if (room->length)
        memmove((void *)room->data, answer.data, room->length);
}

static void run_meeting(Job *job, void *argument) {
    Meeting *meeting = argument;
    meeting->held = context_child(job->context);
    if (meeting->sender) {
        transfer(meeting);
    } else if (is_root(job)) {
        meet_as_root(meeting);
    } else {
        send_part(meeting, ROOT, meeting->mine);
        meeting->is_over = receive_part(meeting, ROOT, &meeting->answer);
    }
    if (meeting->is_over)
        keep_answer(meeting);
    context_destroy(meeting->held);
}

// Gives the answer: in the room if that has data, or else in memory of `context`, with a zero after it.
static Bytes meet(Context *context, Meeting meeting) {
    Job *job = meeting.job;
    bool has_room = meeting.room.data != NULL;
    job->position += !meeting.sender;
    job_note_meeting(job, meeting.purpose);
    job_require_alive(context, job);
    job->waiting = true;
    job_run_locked(job, run_meeting, &meeting);
    job->waiting = false;
    if (!has_room)
        defer(context, free, (void *)meeting.room.data);
    if (!meeting.is_over)
        job_require_alive(context, job);
    return meeting.room;
}

static const Bytes NO_ANSWER = {"", 0};

void job_meet(Context *context, Job *job, const char *purpose) {
    if (job)
        meet(context, (Meeting){job, purpose, .room = NO_ANSWER});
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
        meet(context, (Meeting){job, purpose, mine, mine, .conclude = join_flags});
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
    meet(context,
         (Meeting){
             job, purpose, {mine, bytes}, {all, (size_t)job->placing.size * bytes}, .conclude = concatenate});
    return all;
}

static Bytes chunk_at(const void *data, int64_t bytes, int64_t start) {
    return (Bytes){(const char *)data + start, (size_t)MIN(bytes - start, JOB_CHUNK_BYTES)};
}

void job_broadcast(Context *context, Job *job, void *data, int64_t bytes, const char *purpose) {
    for (int64_t start = 0; job && start < bytes; start += JOB_CHUNK_BYTES) {
        Bytes chunk = chunk_at(data, bytes, start);
        meet(context, (Meeting){job, purpose, is_root(job) ? chunk : NO_ANSWER, .room = chunk});
    }
}

void job_send(Context *context, Job *job, const void *data, int64_t bytes, const char *purpose) {
    for (int64_t start = 0; start < bytes; start += JOB_CHUNK_BYTES)
        meet(context,
             (Meeting){job, purpose, chunk_at(data, bytes, start), NO_ANSWER, .sender = job->placing.rank});
}

void job_receive(Context *context, Job *job, int sender, void *data, int64_t bytes, const char *purpose) {
    for (int64_t start = 0; start < bytes; start += JOB_CHUNK_BYTES)
        meet(context, (Meeting){job, purpose, .room = chunk_at(data, bytes, start), .sender = sender});
}

// Facts are names and values in turn, each with its terminator.
void add_fact(Text *facts, const char *name, const char *format, ...) {
    text_append(facts, name, strlen(name) + 1);
    va_list arguments;
    va_start(arguments, format);
    text_vprintf(facts, format, arguments);
    va_end(arguments);
    text_append(facts, "", 1);
}

static bool are_equal(Bytes a, Bytes b) {
    return a.length == b.length && memcmp(a.data, b.data, a.length) == 0;
}

// Gives "" once no word is left.
static const char *next_word(Context *context, Bytes *facts) {
    size_t length = strnlen(facts->data, facts->length), taken = length + (length < facts->length);
    const char *word = format_string(context, "%.*s", (int)length, (const char *)facts->data);
    *facts = (Bytes){(const char *)facts->data + taken, facts->length - taken};
    return word;
}

// A rank of the majority if there is one, so that the odd one gets the blame; else rank 0.
static int find_usual(const Bytes *parts, int count) {
    int candidate = ROOT, lead = 0, votes = 0;
    for (int rank = 0; rank < count; rank++) {
        candidate = lead ? candidate : rank;
        lead += are_equal(parts[rank], parts[candidate]) ? 1 : -1;
    }
    for (int rank = 0; rank < count; rank++)
        votes += are_equal(parts[rank], parts[candidate]);
    return 2 * votes > count ? candidate : ROOT;
}

static const char *first_difference(Context *context, Bytes odd, Bytes usual, int usual_rank) {
    while (odd.length || usual.length) {
        const char *name = next_word(context, &odd), *value = next_word(context, &odd);
        const char *usual_name = next_word(context, &usual), *usual_value = next_word(context, &usual);
        if (strcmp(name, usual_name) != 0)
            return format_string(context, "%.200s", name[0] ? name : usual_name);
        if (strcmp(value, usual_value) != 0)
            return format_string(context, "%.200s: it has %.500s, and rank %d has %.500s", name, value,
                                 usual_rank, usual_value);
    }
    return "what it has sent";
}

// A complaint, or nothing if the facts of all ranks are equal.
static Bytes compare_facts(Context *context, const Job *job, const Bytes *parts) {
    int usual = find_usual(parts, job->placing.size), odd = ROOT, others = -1;
    for (int rank = job->placing.size - 1; rank >= 0; rank--) {
        if (!are_equal(parts[rank], parts[usual])) {
            odd = rank;
            others++;
        }
    }
    if (others < 0)
        return (Bytes){0};
    const char *complaint = format_string(
        context, "%s differs in %s%s", rank_text(context, job, odd),
        first_difference(context, parts[odd], parts[usual], usual),
        others ? format_string(context, "; %d more rank%s too", others, others == 1 ? " differs" : "s differ")
               : "");
    return (Bytes){complaint, strlen(complaint)};
}

void job_agree(Context *context, Job *job, const Text *facts, const char *purpose) {
    if (!job)
        return;
    Context *agreeing = context_child(context);
    Bytes complaint = meet(
        agreeing, (Meeting){job, purpose, {text_string(facts), facts->length}, .conclude = compare_facts});
    if (complaint.length)
        throw_error(context, "at %s, %s", purpose, (const char *)complaint.data);
    context_destroy(agreeing);
}

static bool is_resumed(const Job *job, int argument UNUSED) {
    return !job->awaits_resume;
}

static void report_error(Job *job, void *message) {
    job->awaits_resume = true;
    if (job->failed)
        return;
    if (is_root(job)) {
        job->peers[ROOT].error = job_message(job, ROOT, MESSAGE_ERROR, message, (Bytes){0});
        job->erred_at = fmin(job->erred_at, job->clock);
    } else {
        job_post(job, ROOT, MESSAGE_ERROR, message, (Bytes){0});
    }
    job_wait(job, is_resumed, ROOT);
}

bool job_share_error(Job *job, const char *message) {
    if (!job)
        return true;
    job->waiting = false;
    job_run_locked(job, report_error, (void *)message);
    return !job->awaits_resume;
}
