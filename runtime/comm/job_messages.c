// Sends a job's messages, and acts on those that arrive.
#include "runtime/comm/job_state.h"

#include <stdlib.h>

MessageHeader own_header(const Job *job, MessageKind kind) {
    return (MessageHeader){kind, job->waiting, job->position, job->activity};
}

Message *job_message(Job *job, int peer, MessageKind kind, const char *text, Bytes data) {
    MessageHeader header = own_header(job, kind);
    Message *message = message_create(job->context, peer, sizeof header + strlen(text) + 1 + data.length);
    char *end = stpcpy(mempcpy(message->bytes, &header, sizeof header), text) + 1;
    if (data.length)
        memcpy(end, data.data, data.length);
    return message;
}

void job_post(Job *job, int peer, MessageKind kind, const char *text, Bytes data) {
    job->link->send(job->link, job_message(job, peer, kind, text, data));
}

static bool is_well_formed(const Message *message) {
    return message->length > sizeof(MessageHeader) &&
           memchr(message_body(message).data, '\0', message_body(message).length);
}

static void take_in(Job *job, Message *message) {
    int rank = message->peer;
    Peer *peer = &job->peers[rank];
    if (!is_well_formed(message)) {
        free(message);
        peer->has_left = true;
        job_abort(job, "error: %s has died, or lost its connection", rank_text(job->context, job, rank));
        return;
    }
    uint64_t activity = peer->last.activity;
    memcpy(&peer->last, message->bytes, sizeof peer->last);
    peer->heard_at = job->clock;
    peer->has_arrived = true;
    if (peer->last.activity != activity)
        job->moved_at = job->clock;
    if (peer->last.kind == MESSAGE_PART) {
        queue_push(&peer->parts, message);
        return;
    }
    if (peer->last.kind == MESSAGE_ERROR && !peer->error) {
        peer->error = message;
        job->erred_at = fmin(job->erred_at, job->clock);
        return;
    }
    if (peer->last.kind == MESSAGE_FAILURE)
        job_fail(job, message_body(message).data);
    if (peer->last.kind == MESSAGE_RESUME)
        job->awaits_resume = false;
    free(message);
}

static void send_heartbeats(Job *job) {
    job->beat_at = job->clock;
    EACH_PEER (rank, job)
        job_post(job, rank, MESSAGE_HEARTBEAT, "", (Bytes){0});
}

void job_poll(Job *job) {
    // Read first, so that no rank is found silent by a time later than its messages were looked for.
    double now = job->clock;
    job->polled_at = now;
    for (Message *message; !job->failed && (message = job->link->receive(job->link));)
        take_in(job, message);
    if (!job->failed && now - job->beat_at >= job->beat)
        send_heartbeats(job);
    if (!job->failed && is_root(job) && isfinite(job->erred_at))
        job_check_errors(job);
    if (!job->failed && now > job->checked_at) {
        job->checked_at = now;
        job_check_peers(job);
    }
}

// What has arrived counts even if the job has failed since, so that all ranks pass a meeting or none does.
bool job_wait(Job *job, bool (*is_over)(const Job *job, int rank), int rank) {
    double start = monotonic_seconds();
    while (!is_over(job, rank)) {
        job_poll(job);
        if (job->failed || is_over(job, rank))
            break;
        job->link->pause(job->link, monotonic_seconds() - start, job->tick);
    }
    return is_over(job, rank);
}

void job_run_locked(Job *job, void (*body)(Job *, void *), void *argument) {
    pthread_mutex_lock(&job->lock);
    TRY (job->context)
        body(job, argument);
    else
        job_fail(job, context_message(job->context));
    pthread_mutex_unlock(&job->lock);
}
