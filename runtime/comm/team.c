#include "runtime/comm/team.h"

#include "support/text.h"

#include <stdio.h>

typedef struct {
    Member member;
    pthread_t handle;
    atomic_uint barriers; // reached in this task
    unsigned exchanges;
} RankThread;

struct Team {
    Context *context;
    int count, started;
    double timeout;
    bool spin;
    RankThread *threads;
    Member caller; // for what team_run_beside runs on the thread that asks
    void **exchanged[2];
    pthread_mutex_t lock; // for notices and the failure
    Watchdog watchdog;
    Gate gate;
    _Atomic Status status; // of the first rank to fail in this task
    char failure[MESSAGE_BYTES];

    void (*task)(Member *, void *); // NULL ends the threads
    void *argument;
    Signal start, finish, release;
    atomic_int working, arrived;
};

static RankThread *thread_of(const Member *member) {
    return &member->team->threads[member->index];
}

// The first failure is the cause of the others.
static void record_failure(const Member *member, Status status) {
    Team *team = member->team;
    pthread_mutex_lock(&team->lock);
    if (!team_has_failed(team)) {
        snprintf(team->failure, sizeof team->failure, "%s", context_message(member->context));
        team->status = status;
    }
    pthread_mutex_unlock(&team->lock);
    signal_raise(&team->release);
}

static void run_task(Member *member, void (*task)(Member *, void *)) {
    TRY (member->context)
        task(member, member->team->argument);
    else
        record_failure(member, trap.status);
}

static void *serve(void *argument) {
    Member *member = argument;
    Team *team = member->team;
    bool is_ending = false;
    for (unsigned round = 0; !is_ending; round++) {
        signal_wait(&team->start, round, team->spin, INFINITY);
        is_ending = !team->task;
        if (is_ending)
            context_destroy(member->context);
        else
            run_task(member, team->task);
        if (atomic_fetch_sub(&team->working, 1) == 1)
            signal_raise(&team->finish);
    }
    return NULL;
}

// Only a failure makes it time to give up, since a task may rightly take long.
static void await_ranks(Team *team, unsigned finished) {
    double patience = team->watchdog.handler ? grace_seconds(team->timeout) / 2 : INFINITY;
    for (int since_failure = 0; !signal_wait(&team->finish, finished, false, patience);)
        if (team_has_failed(team) && ++since_failure == 3)
            team->watchdog.handler(team->watchdog.user, team->failure);
}

static void stop_threads(void *resource) {
    Team *team = resource;
    if (team->gate.enter)
        team->gate.enter(team->gate.user, true);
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
    if (team->gate.leave)
        team->gate.leave(team->gate.user, false);
    context_destroy(team->caller.context);
}

static void forward_notice(void *user, const char *message) {
    Team *team = user;
    pthread_mutex_lock(&team->lock);
    notify(team->context, "%s", message);
    pthread_mutex_unlock(&team->lock);
}

static Member create_member(Team *team, int index) {
    Member member = {team, context_create(forward_notice, team), index, team->count};
    if (!member.context)
        throw_error(team->context, "out of memory");
    return member;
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
    };
    defer(context, stop_threads, team);
    team->caller = create_member(team, -1);
    for (; team->started < count; team->started++) {
        RankThread *thread = &team->threads[team->started];
        thread->member = create_member(team, team->started);
        int failure = pthread_create(&thread->handle, NULL, serve, &thread->member);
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
    team_run_beside(team, task, NULL, argument);
}

void team_run_beside(Team *team, void (*task)(Member *member, void *argument),
                     void (*own_task)(Member *caller, void *argument), void *argument) {
    team->task = task;
    team->argument = argument;
    team->working = team->count;
    team->arrived = 0;
    team->status = STATUS_OK;
    for (int i = 0; i < team->count; i++)
        team->threads[i].barriers = team->threads[i].exchanges = 0;
    unsigned finished = team->finish.count;
    if (team->gate.enter)
        team->gate.enter(team->gate.user, false);
    signal_raise(&team->start);
    if (own_task)
        run_task(&team->caller, own_task);
    await_ranks(team, finished);
    if (team->gate.leave)
        team->gate.leave(team->gate.user, !team_has_failed(team));
    if (team_has_failed(team))
        throw_message(team->context, team->status, team->failure);
}

bool team_has_failed(const Team *team) {
    return team->status != STATUS_OK;
}

void team_abandon(Member *member) {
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
