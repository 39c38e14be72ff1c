#include "runtime/comm/team.h"

#include "support/cores.h"
#include "support/number.h"

#include <math.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>

enum { NOBODY = -1 };

typedef struct {
    Member member;
    pthread_t handle;
    Status status;
    bool abandoned;
    atomic_uint barriers; // reached in this task
    unsigned exchanges;
} RankThread;

struct Team {
    Context *context;
    int count, started;
    double timeout;
    bool spin;
    RankThread *threads;
    void **exchanged[2];
    pthread_mutex_t lock; // for notices and the failure
    Watchdog watchdog;
    Gate gate;
    char failure[MESSAGE_BYTES]; // the culprit's

    void (*task)(Member *, void *); // NULL ends the threads
    void *argument;
    Signal start, finish, release;
    atomic_int working, arrived, culprit;
};

static RankThread *thread_of(const Member *member) {
    return &member->team->threads[member->index];
}

static void run_task(Context *context, void *argument) {
    (void)context;
    Member *member = argument;
    member->team->task(member, member->team->argument);
}

static void record_failure(Team *team, const RankThread *thread) {
    pthread_mutex_lock(&team->lock);
    if (!team_has_failed(team)) {
        snprintf(team->failure, sizeof team->failure, "%s", context_message(thread->member.context));
        team->culprit = thread->member.index;
    }
    pthread_mutex_unlock(&team->lock);
}

static void *serve(void *argument) {
    RankThread *thread = argument;
    Team *team = thread->member.team;
    for (unsigned round = 0;; round++) {
        signal_wait(&team->start, round, team->spin, INFINITY);
        if (!team->task)
            break;
        thread->status = context_try(thread->member.context, run_task, &thread->member);
        if (thread->status != STATUS_OK && !thread->abandoned) {
            record_failure(team, thread);
            signal_raise(&team->release);
        }
        if (atomic_fetch_sub(&team->working, 1) == 1)
            signal_raise(&team->finish);
    }
    context_destroy(thread->member.context);
    if (atomic_fetch_sub(&team->working, 1) == 1)
        signal_raise(&team->finish);
    return NULL;
}

// Only a failure makes it time to give up, since a task may rightly take long.
static void await_ranks(Team *team, unsigned finished) {
    double patience = team->watchdog.bark ? grace_seconds(team->timeout) / 2 : INFINITY;
    for (int since_failure = 0; !signal_wait(&team->finish, finished, false, patience);)
        if (team_has_failed(team) && ++since_failure == 3)
            team->watchdog.bark(team->watchdog.user, team->failure);
}

static void enter_gate(const Team *team, bool ends_team) {
    if (team->gate.enter)
        team->gate.enter(team->gate.user, ends_team);
}

static void leave_gate(const Team *team, bool goes_on) {
    if (team->gate.leave)
        team->gate.leave(team->gate.user, goes_on);
}

static void stop_threads(void *resource) {
    Team *team = resource;
    enter_gate(team, true);
    unsigned finished = team->finish.count;
    team->task = NULL;
    team->working = team->started;
    signal_raise(&team->start);
    if (team->started)
        await_ranks(team, finished);
    for (int i = 0; i < team->count; i++) {
        if (i < team->started)
            pthread_join(team->threads[i].handle, NULL);
        else
            context_destroy(team->threads[i].member.context);
    }
    leave_gate(team, false);
}

static void forward_notice(void *user, const char *message) {
    Team *team = user;
    pthread_mutex_lock(&team->lock);
    notify(team->context, "%s", message);
    pthread_mutex_unlock(&team->lock);
}

Team *team_create(Context *context, int count, double timeout) {
    Team *team = NEW(context, Team);
    *team = (Team){
        .context = context,
        .count = count,
        .timeout = timeout,
        .spin = count <= available_cores(),
        .threads = NEW_ARRAY(context, RankThread, count),
        .exchanged = {NEW_ARRAY(context, void *, count), NEW_ARRAY(context, void *, count)},
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .culprit = NOBODY,
    };
    defer(context, stop_threads, team);
    for (; team->started < count; team->started++) {
        RankThread *thread = &team->threads[team->started];
        thread->member = (Member){team, context_create(forward_notice, team), team->started, count};
        if (!thread->member.context)
            throw_error(context, "out of memory");
        int failure = pthread_create(&thread->handle, NULL, serve, thread);
        if (failure)
            throw_error(context, "cannot start the thread of rank %d: %s", team->started, strerror(failure));
    }
    return team;
}

void team_set_watchdog(Team *team, Watchdog watchdog) {
    team->watchdog = watchdog;
}

void team_set_gate(Team *team, Gate gate) {
    team->gate = gate;
}

void team_run(Team *team, void (*task)(Member *member, void *argument), void *argument) {
    team->task = task;
    team->argument = argument;
    team->working = team->count;
    team->arrived = 0;
    team->culprit = NOBODY;
    for (int i = 0; i < team->count; i++) {
        team->threads[i].abandoned = false;
        team->threads[i].barriers = team->threads[i].exchanges = 0;
    }
    unsigned finished = team->finish.count;
    enter_gate(team, false);
    signal_raise(&team->start);
    await_ranks(team, finished);
    leave_gate(team, !team_has_failed(team));
    if (team_has_failed(team))
        throw_message(team->context, team->threads[team->culprit].status, team->failure);
}

bool team_has_failed(const Team *team) {
    return atomic_load(&team->culprit) != NOBODY;
}

void team_abandon(Member *member) {
    thread_of(member)->abandoned = team_has_failed(member->team);
    throw_error(member->context, "rank %d stopped because another rank failed", member->index);
}

double team_timeout(const Team *team) {
    return team->timeout;
}

static _Noreturn void throw_silent_rank(Member *member, const char *purpose) {
    const Team *team = member->team;
    int silent = 0;
    for (int i = 0; i < team->count; i++)
        if (team->threads[i].barriers < team->threads[silent].barriers)
            silent = i;
    throw_error(member->context, "rank %d did not reach %s within %s seconds; --timeout sets this limit",
                silent, purpose, format_number(member->context, team->timeout));
}

void team_barrier(Member *member, const char *purpose) {
    Team *team = member->team;
    // Read before the failure flag, so that a failure cannot slip between the two unseen.
    unsigned released = atomic_load(&team->release.count);
    if (team_has_failed(team))
        team_abandon(member);
    thread_of(member)->barriers++;
    if (atomic_fetch_add(&team->arrived, 1) == team->count - 1) {
        atomic_store(&team->arrived, 0);
        signal_raise(&team->release);
    } else if (!signal_wait(&team->release, released, team->spin, team->timeout)) {
        throw_silent_rank(member, purpose);
    }
    if (team_has_failed(team))
        team_abandon(member);
}

void *const *team_exchange(Member *member, void *mine, const char *purpose) {
    void **pointers = member->team->exchanged[thread_of(member)->exchanges++ % 2];
    pointers[member->index] = mine;
    team_barrier(member, purpose);
    return pointers;
}
